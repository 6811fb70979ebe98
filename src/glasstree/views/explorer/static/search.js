// Find nodes by feature, category or rule number.

/** Make matching ignore case, and the difference between full-width and half-width characters. */
function normalizeSearchText(text) {
  return text.normalize("NFKC").toLowerCase().trim();
}

/**
 * Return `{ node, text }` for the leaf with the rule number `query`, each split on a feature whose name contains
 * it, and each branch that takes a category that contains it. Exact matches come first, then shallow nodes.
 */
function searchNodes(nodes, query, messages) {
  const searchText = normalizeSearchText(query);
  if (searchText === "") return [];
  const matches = [];
  const addMatch = (node, names, formatText) => {
    const partialNames = names.filter((name) => normalizeSearchText(name).includes(searchText));
    const exactName = partialNames.find((name) => normalizeSearchText(name) === searchText);
    if (partialNames.length === 0) return;
    matches.push({ node, text: formatText(exactName ?? partialNames[0]), rank: exactName === undefined ? 2 : 1 });
  };
  for (const node of nodes) {
    if (node.children.length > 0) {
      addMatch(node, [node.title], (feature) => formatMessage(messages.featureMatch, { feature, path: node.path }));
    } else {
      const number = node.ruleNumber;
      const forms = [String(number), formatCount(number), `#${number}`, formatMessage(messages.rule, { number })];
      if (forms.some((form) => normalizeSearchText(form) === searchText)) {
        matches.push({ node, text: formatMessage(messages.ruleMatch, { number, prediction: node.title }), rank: 0 });
      }
    }
    addMatch(node, node.categories, (category) =>
      formatMessage(messages.categoryMatch, { feature: node.parentNode.title, category, path: node.path }),
    );
  }
  return matches.sort((first, second) => first.rank - second.rank || first.node.depth - second.node.depth);
}

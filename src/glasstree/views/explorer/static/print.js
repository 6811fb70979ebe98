// Divide the expanded tree into numbered parts that each fit a sheet of A4 or Letter paper at a legible size.

const PRINT_SCALE = 0.85;
// In layout pixels.
const MAX_PART_WIDTH = 780;
const MAX_PART_HEIGHT = 900;
const PART_MARGIN = 4;

/** Return a collapsed copy of `node`, so that a part's layout leaves that of the canvas unchanged. */
function copyNode(node, parentNode) {
  return { ...node, source: node, parentNode, children: [], isExpanded: false };
}

/** Give the copy `node` copies of `children`. Undo that and return false if the part no longer fits. */
function tryAddChildren(root, node, children, spacing) {
  const { children: previousChildren, isExpanded } = node;
  node.children = [...previousChildren, ...children.map((child) => copyNode(child, node))];
  node.isExpanded = true;
  const { left, right, bottom } = measureBounds(computeTreeLayout(root, spacing));
  const isOnlyChild = node === root && node.children.length === 1; // Every part must make progress.
  if (isOnlyChild || (right - left <= MAX_PART_WIDTH && bottom <= MAX_PART_HEIGHT)) return true;
  Object.assign(node, { children: previousChildren, isExpanded });
  return false;
}

/**
 * Return the parts as arrays of positioned copies, the root first. A node that a later part continues has that
 * part's `partNumber`; so has the root of a part that holds only some of its branches.
 */
function divideIntoParts(treeRoot, spacing) {
  const getVisibleChildren = (node) => (node.isExpanded ? node.children : []);
  const starts = [{ node: treeRoot, branches: getVisibleChildren(treeRoot) }];
  const parts = [];
  for (const { node, branches } of starts) {
    const root = copyNode(node, undefined);
    const overflowIndex = branches.findIndex((child) => !tryAddChildren(root, root, [child], spacing));
    if (overflowIndex >= 0) root.partNumber = starts.push({ node, branches: branches.slice(overflowIndex) });
    const pending = [...root.children];
    for (const copy of pending) {
      const children = getVisibleChildren(copy.source);
      if (children.length === 0) continue;
      if (tryAddChildren(root, copy, children, spacing)) pending.push(...copy.children);
      else copy.partNumber = starts.push({ node: copy.source, branches: children });
    }
    parts.push(computeTreeLayout(root, spacing));
  }
  return parts;
}

/** Return the tree of `canvas` as HTML, with one <figure> per part. */
function renderPrintParts(canvas, messages) {
  const parts = divideIntoParts(canvas.nodes[0], canvas.spacing);
  const path = canvas.decisionPath;
  const renderPartBadge = (node) => {
    if (node.partNumber) return renderBadge(node, formatMessage(messages.continuedInPart, { number: node.partNumber }));
    return node.isExpanded || node.source.children.length === 0 ? "" : renderBadge(node, canvas.formatBadge(node));
  };
  const renderPart = (nodes, index) => {
    const { left, right, bottom } = measureBounds(nodes);
    const width = right - left + 2 * PART_MARGIN;
    const caption = formatMessage(messages.partCaption, { number: index + 1, count: parts.length });
    const edges = nodes.map((node) => renderEdge(node, path));
    const boxes = nodes.map((node) => renderNode(node, path, renderPartBadge(node), `data-printed-node="${node.id}"`));
    return (
      `<figure>${parts.length > 1 ? `<figcaption>${escapeMarkup(caption)}</figcaption>` : ""}` +
      `<svg class="tree-drawing" width="${width * PRINT_SCALE}" viewBox="${left - PART_MARGIN} 0 ${width} ${bottom}">` +
      `${edges.join("")}${boxes.join("")}</svg></figure>`
    );
  };
  return parts.map(renderPart).join("");
}

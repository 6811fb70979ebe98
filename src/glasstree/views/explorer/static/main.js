// The page's form, buttons and start-up. Users' text enters the DOM only as text nodes, or inside SVG that
// Python has escaped.

const MAX_LISTED_ITEMS = 6;
const MAX_LISTED_MATCHES = 100;
const EXAMPLE_DATETIME = "2024-01-31 09:30";

function getElement(id) {
  return document.getElementById(id);
}

function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

/** Decode the base64 text of gzipped JSON that `export_html` embeds. */
async function decodePageData(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** Add the form field of an input column. A category's field has the level code as its value. */
function addField({ inputIndex, name, kind, levels, contract }) {
  const example = contract?.zonePolicy === "required" ? `${EXAMPLE_DATETIME}+00:00` : EXAMPLE_DATETIME;
  let element;
  if (kind === "category") {
    element = createElement("select", {}, new Option(messages.missingChoice, ""));
    for (const [code, level] of levels.entries()) element.add(new Option(level, code));
    element.add(new Option(messages.unseenChoice, UNSEEN_FIELD_VALUE));
  } else {
    element = createElement("input", { placeholder: kind === "time" ? example : messages.missingPlaceholder });
  }
  element.name = `input-${inputIndex}`;
  getElement("fields").append(createElement("label", {}, name, element));
  return { inputIndex, name, kind, contract, example, element };
}

/** Parse and validate the form. `errorMessage` describes the first invalid field, and is empty if there is none. */
function readForm() {
  const inputValues = new Map();
  let errorMessage = "";
  for (const { inputIndex, name, kind, contract, example, element } of fields) {
    const value = parseFieldValue({ kind, contract }, element.value);
    const template = kind === "time" ? messages.invalidDatetime : messages.invalidNumber;
    element.setCustomValidity(value === null ? formatMessage(template, { name, example }) : "");
    errorMessage ||= element.validationMessage;
    inputValues.set(inputIndex, value);
  }
  return { inputValues, errorMessage };
}

function showVisibleLeafCount() {
  const visible = formatCount(canvas.visibleNodes.filter((node) => !node.split).length);
  const total = formatCount(nodes[0].leafCount);
  getElement("visible-leaves").textContent = formatMessage(messages.visibleLeaves, { visible, total });
}

function expandNextDepth() {
  const shallowestCollapsed = canvas.visibleNodes.find((node) => node.split && !node.isExpanded);
  canvas.expandToDepth(shallowestCollapsed ? shallowestCollapsed.depth + 1 : Infinity);
}

function fillList(id, items) {
  getElement(id).replaceChildren(...items.map((item) => createElement("li", {}, item)));
}

/** Show the full name of `node` and the conditions that lead to it. A touch screen has no tooltips. */
function showSelection(node) {
  getElement("selection").hidden = false;
  getElement("selection-title").textContent = node.split
    ? formatMessage(messages.selectedSplit, { path: node.path, feature: node.title })
    : formatMessage(messages.ruleMatch, { number: node.ruleNumber, prediction: node.title });
  fillList("selection-conditions", getPathFromRoot(node).slice(1).map(({ conditionText }) => conditionText));
}

/** List and outline the nodes that match the search field. */
function updateMatches() {
  const query = getElement("search").value;
  matches = searchNodes(nodes, query, messages);
  matchIndex = -1;
  canvas.markedIds = new Set(matches.map(({ node }) => node.id));
  canvas.requestRedraw();
  const template = matches.length > 0 ? messages.matchCount : messages.noMatches;
  getElement("match-count").textContent = query && formatMessage(template, { count: formatCount(matches.length) });
  const createButton = ({ text }, index) => createElement("button", { onclick: () => showMatch(index) }, text);
  fillList("matches", matches.slice(0, MAX_LISTED_MATCHES).map(createButton));
}

function showMatch(index) {
  matchIndex = index;
  const { node } = matches[index];
  for (const [buttonIndex, button] of getElement("matches").querySelectorAll("button").entries()) {
    button.ariaCurrent = String(buttonIndex === index);
  }
  canvas.zoomToDetail();
  canvas.revealNode(node);
  canvas.selectNode(node);
  showSelection(node);
  canvas.svg.scrollIntoView({ block: "nearest" });
}

/** Say why the traced record went from the parent of `node` to `node`. */
function formatStep(node) {
  const { conditions, missingBranch, children } = nodes[node.parent].split;
  const { conditionIndex } = canvas.decisionPath.get(node.id);
  if (conditionIndex === PRIMARY_CONDITION) {
    const isBlended = children.filter((child) => canvas.decisionPath.has(child)).length > 1;
    return isBlended ? formatMessage(messages.softStep, { condition: node.conditionText }) : node.conditionText;
  }
  const feature = conditions[PRIMARY_CONDITION].featureName;
  if (conditionIndex !== NO_CONDITION) {
    return formatMessage(messages.surrogateStep, { feature, surrogate: conditions[conditionIndex].featureName });
  }
  return formatMessage(missingBranch === null ? messages.fractionalStep : messages.missingBranchStep, { feature });
}

function formatPrediction(values) {
  const { classLabels, decisionRule } = pageData;
  return classLabels.length > 0 ? classLabels[selectClass(decisionRule, values)] : formatNumber(values[0]);
}

/** List the most probable classes. The result is empty in regression. */
function formatProbabilities(values) {
  return pageData.classLabels
    .map((label, classIndex) => ({ label, probability: values[classIndex] }))
    .sort((first, second) => second.probability - first.probability)
    .slice(0, MAX_LISTED_ITEMS)
    .map(({ label, probability }) => `${label} ${formatPercent(probability)}`)
    .join(" · ");
}

function formatRuleNumbers(leafVisits) {
  if (leafVisits.length === 1) return formatMessage(messages.rule, { number: nodes[leafVisits[0].id].ruleNumber });
  const rules = leafVisits.map(({ id, fraction }) => `${nodes[id].ruleNumber} (${formatPercent(fraction)})`);
  return formatMessage(messages.rules, { rules: formatList(rules, MAX_LISTED_ITEMS, messages.shortenedList) });
}

/** Fill in the result panel. Parts that are not given are cleared. */
function showResult({ prediction = "", details = "", rules = "", steps = [] }) {
  getElement("prediction").textContent = prediction;
  getElement("details").textContent = details;
  getElement("rules").textContent = rules;
  fillList("steps", steps);
}

/** Order by descending fraction. Near ties keep their order, so that rounding does not select the leaf. */
function compareLeafVisits(first, second) {
  const difference = second.fraction - first.fraction;
  return Math.abs(difference) > FRACTION_TOLERANCE ? difference : 0;
}

/** Predict the record in the form, and highlight its decision path. */
function traceRecord() {
  const { inputValues, errorMessage } = readForm();
  if (errorMessage) {
    clearDecisionPath(errorMessage);
    return;
  }
  canvas.decisionPath = routeRecord(nodes, computeFeatureValues(pageData.features, inputValues));
  const leafVisits = [...canvas.decisionPath.values()].filter(({ id }) => !nodes[id].split);
  const values = averageLeafValues(nodes, leafVisits);
  leafVisits.sort(compareLeafVisits);
  const dominantPath = getPathFromRoot(nodes[leafVisits[0].id]);
  canvas.revealNode(dominantPath.at(-1));
  showResult({
    prediction: formatPrediction(values),
    details: formatProbabilities(values),
    rules: formatRuleNumbers(leafVisits),
    steps: dominantPath.slice(1).map(formatStep),
  });
  // The unrounded result, which the tests compare with Python's.
  const { dataset } = getElement("result");
  dataset.leaves = JSON.stringify(leafVisits.map(({ id, fraction }) => [id, fraction]));
  dataset.values = JSON.stringify(values);
}

function clearDecisionPath(message = "") {
  canvas.decisionPath = null;
  canvas.requestRedraw();
  showResult({ details: message });
}

function addControlListeners() {
  const handlersByButtonId = {
    "decrease-depth": () => canvas.expandToDepth(canvas.visibleNodes.at(-1).depth - 1),
    "increase-depth": expandNextDepth,
    "expand-all": () => canvas.expandToDepth(Infinity),
    "zoom-out": () => canvas.zoomBy(1 / ZOOM_STEP),
    "zoom-in": () => canvas.zoomBy(ZOOM_STEP),
    "zoom-to-fit": () => canvas.zoomToFit(),
  };
  for (const [id, handler] of Object.entries(handlersByButtonId)) getElement(id).addEventListener("click", handler);

  getElement("search").addEventListener("input", updateMatches);
  getElement("search").addEventListener("keydown", (event) => {
    // An input method, as for Chinese, uses Enter to confirm its text.
    if (event.key === "Enter" && !event.isComposing && matches.length > 0) showMatch((matchIndex + 1) % matches.length);
  });

  const preparePrint = () => (getElement("print-parts").innerHTML = renderPrintParts(canvas, messages));
  addEventListener("beforeprint", preparePrint);
  matchMedia("print").addEventListener("change", (event) => event.matches && preparePrint());

  const form = getElement("record");
  form.addEventListener("input", traceRecord);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    traceRecord();
  });
  form.addEventListener("reset", () => {
    for (const { element } of fields) element.setCustomValidity("");
    clearDecisionPath();
  });
}

const pageData = await decodePageData(getElement("page-data").textContent);
const { messages } = pageData;
const nodes = pageData.tree.nodes.map((node, id) => Object.assign(node, pageData.routing[id]));
const canvas = new TreeCanvas(getElement("canvas"), {
  onSelect(node) {
    canvas.toggleNode(node);
    showSelection(node);
  },
  onLayout: showVisibleLeafCount,
});
let matches = [];
let matchIndex = -1;
const fields = pageData.inputs.map(addField);

addControlListeners();
canvas.setTree(pageData.tree);
if (pageData.initialFieldValues) {
  for (const { inputIndex, element } of fields) element.value = pageData.initialFieldValues[inputIndex];
  traceRecord();
}
canvas.drawTree();
document.body.ariaBusy = "false";

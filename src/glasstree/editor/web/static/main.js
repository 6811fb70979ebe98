// Sends each action to the server, and displays the state that it returns.

const STATUS_UNAUTHORIZED = 401;
const STATUS_CONFLICT = 409;

const mainElement = document.querySelector("main");
let state = null;
let displayedNode = null; // What the side panel shows, and so what its controls act on.
let pendingTasks = Promise.resolve();
let pendingTaskCount = 0;

const canvas = new TreeCanvas(getElement("canvas"), { onSelect: (node) => enqueueTask(() => loadNode(node.path)) });
const splitForm = new SplitForm((fields) => editNode("split", fields));

async function fetchJson(url, body) {
  const token = decodeURIComponent(location.hash.slice(1));
  const options = { headers: { Authorization: `Bearer ${token}` }, ...(body && { method: "POST", body: JSON.stringify(body) }) };
  const response = await fetch(url, options).catch(() => Promise.reject(new Error(messages.unreachable)));
  const result = await response.json();
  if (!response.ok) throw Object.assign(new Error(result.error), { status: response.status });
  return result;
}

/** Tasks run one at a time, so that a slow response cannot overwrite a later one. */
function enqueueTask(runTask) {
  pendingTaskCount += 1;
  displayStatus();
  pendingTasks = pendingTasks.then(async () => {
    try {
      await runTask();
      getElement("error").textContent = "";
    } catch (error) {
      getElement("error").textContent = error.message;
      getElement("login").hidden = error.status !== STATUS_UNAUTHORIZED;
    }
    pendingTaskCount -= 1;
    displayStatus();
  });
}

/** `revision` is that of the tree that the user was looking at. By default it is the latest. */
function sendAction(action, fields = {}, revision = null) {
  enqueueTask(async () => {
    try {
      await displayState(await fetchJson("api/actions", { action, revision: revision ?? state.revision, ...fields }));
    } catch (error) {
      if (error.status === STATUS_CONFLICT) await loadState();
      throw error;
    }
  });
}

function editNode(action, fields = {}) {
  sendAction(action, { path: displayedNode.path, ...fields }, displayedNode.revision);
}

async function loadState() {
  await displayState(await fetchJson("api/state"));
}

function displayStatus() {
  mainElement.ariaBusy = pendingTaskCount > 0;
  const savedText = state && formatMessage(state.isSaved ? messages.saved : messages.unsaved, { name: state.modelName });
  getElement("status").textContent = pendingTaskCount ? messages.working : savedText;
}

async function displayState(newState) {
  const hasMoreNodes = newState.tree.nodes.length > state?.tree.nodes.length;
  state = newState;
  mainElement.inert = false;
  getElement("login").hidden = true;
  canvas.setTree(state.tree);
  if (hasMoreNodes) canvas.selectedNode?.children.forEach((child) => canvas.revealNode(child));
  displayLegend(state.legend);
  getElement("undo").disabled = !state.edits.length;
  getElement("redo").disabled = !state.canRedo;
  fillTable("metrics", state.metrics.headings, state.metrics.rows);
  getElement("metrics-note").textContent = state.metricsNote;
  displaySegments(state.segments);
  getElement("footnotes").textContent = [...state.segments.footnotes, ...state.footnotes].join(" ");
  getElement("constraint-section").hidden = !state.constraints.length;
  fillList("constraints", state.constraints);
  fillList("warnings", state.warnings);
  fillList("data-messages", state.dataMessages);
  fillList("edits", state.edits);
  getElement("edits").scrollTop = getElement("edits").scrollHeight;
  getElement("script").textContent = state.script;
  fillSelect("feature", state.features);
  fillSelect("class-label", state.classes, messages.fromRows);
  getElement("class-field").hidden = !state.classes.length;
  getElement("value-field").hidden = state.classes.length > 0;
  await loadNode(canvas.selectedNode?.path ?? "root");
}

function displayLegend(entries) {
  const buildSwatch = (color) => buildElement("span", { style: `background: ${color}` });
  const items = entries.map(({ label, color }) => buildElement("li", {}, color ? buildSwatch(color) : "", label));
  getElement("legend").replaceChildren(...items);
}

function displaySegments({ headings, rows, paths }) {
  const buildRow = ([number, ...cells], index) => {
    const ariaLabel = formatMessage(messages.selectRule, { number });
    const onclick = () => enqueueTask(() => loadNode(paths[index]));
    return [buildElement("button", { className: "link", ariaLabel, onclick }, number), ...cells];
  };
  fillTable("segments", headings, rows.map(buildRow));
}

async function loadNode(path, feature) {
  const node = await fetchJson(`api/node?${new URLSearchParams(feature === undefined ? { path } : { path, feature })}`);
  if (node.revision !== state.revision) return loadState(); // Another tab has changed the tree.
  displayedNode = node;
  const canvasNode = canvas.findNode(path);
  if (canvasNode !== canvas.selectedNode) {
    canvas.selectNode(canvasNode);
    canvas.revealNode(canvasNode);
  }
  markCurrentRow("segments", state.segments.paths.indexOf(path));
  getElement("node-title").textContent = formatMessage(messages.node, { path });
  getElement("node-condition").textContent = canvasNode.conditionText ?? "";
  getElement("prune").hidden = node.isLeaf;
  getElement("label-form").hidden = !node.isLeaf;
  getElement("class-label").value = getElement("value-label").value = node.override;
  splitForm.setNode(node);
  displayCandidates(node);
}

function displayCandidates({ path, candidates, feature: displayedFeature }) {
  const focusedId = document.activeElement.id;
  const rows = candidates.map(({ feature, condition, gain }, index) => [
    buildElement("button", { id: `show-${index}`, className: "link", onclick: () => enqueueTask(() => loadNode(path, feature)) }, condition),
    gain,
    buildElement(
      "button",
      { id: `apply-${index}`, ariaLabel: formatMessage(messages.applyCandidate, { feature }), onclick: () => editNode("split", { feature }) },
      messages.apply,
    ),
  ]);
  fillTable("candidates", [messages.firstBranch, messages.gain, ""], rows);
  markCurrentRow("candidates", candidates.findIndex(({ feature }) => feature === displayedFeature.name));
  getElement("candidates").hidden = !rows.length;
  getElement("no-candidates").hidden = rows.length > 0;
  getElement(focusedId)?.focus({ preventScroll: true });
}

for (const action of ["undo", "redo", "save"]) getElement(action).onclick = () => sendAction(action);
getElement("prune").onclick = () => editNode("prune");
getElement("zoom-in").onclick = () => canvas.zoomBy(ZOOM_STEP);
getElement("zoom-out").onclick = () => canvas.zoomBy(1 / ZOOM_STEP);
getElement("zoom-to-fit").onclick = () => canvas.zoomToFit();
getElement("feature").onchange = ({ target: { value } }) => enqueueTask(() => loadNode(displayedNode.path, value));
onSubmit("grow-form", () => editNode("grow", { maxLeafCount: getElement("max-leaves").valueAsNumber || null }));
onSubmit("label-form", () => editNode("label", { label: getElement(state.classes.length ? "class-label" : "value-label").value }));
onSubmit("login", () => (location.hash = encodeURIComponent(getElement("token").value.trim())));

addEventListener("hashchange", () => enqueueTask(loadState));

addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey) || event.repeat) return;
  const key = event.key.toLowerCase();
  const isUndo = key === "z" && !event.target.matches("input"); // A text field has its own undo.
  if (!isUndo && key !== "s") return;
  event.preventDefault();
  getElement(isUndo ? (event.shiftKey ? "redo" : "undo") : "save").click();
});

enqueueTask(loadState);

// Render nodes that `computeTreeLayout` has positioned as SVG markup. Users' text appears only inside the
// boxes that Python has drawn and escaped.

const TEXT_COLOR = "#1c2430";
const BORDER_COLOR = "#b9c1cc";
const PATH_LINE_WIDTH = 2.5;
const MIN_OVERVIEW_BLOCK_SIZE = 1.5; // In screen pixels.
const BADGE_FONT_SIZE = 10;

const textMeasurer = new OffscreenCanvas(1, 1).getContext("2d");

function measureTextWidth(text, fontSize) {
  textMeasurer.font = `${fontSize}px Helvetica, Arial, sans-serif`;
  return textMeasurer.measureText(text).width;
}

function escapeMarkup(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
}

/** Return a rounded rectangle of the size of `box`, enlarged by `outset` on every side. */
function renderBoxRectangle({ width, height }, className, outset = 0) {
  const size = `width="${width + 2 * outset}" height="${height + 2 * outset}"`;
  return `<rect class="${className}" x="${-width / 2 - outset}" y="${-outset}" ${size} rx="${7 + outset}"/>`;
}

/** Return the badge on the bottom side of an internal node. A collapsed node's badge is dark. */
function renderBadge({ box, isExpanded }, text) {
  const width = measureTextWidth(text, BADGE_FONT_SIZE) + 14;
  const [fill, textColor] = isExpanded ? ["#fff", TEXT_COLOR] : [TEXT_COLOR, "#fff"];
  return (
    `<g class="badge"><rect x="${-width / 2}" y="${box.height - 4}" width="${width}" height="16" rx="8" fill="${fill}" stroke="${BORDER_COLOR}"/>` +
    `<text y="${box.height + 7.5}" font-size="${BADGE_FONT_SIZE}" fill="${textColor}">${escapeMarkup(text)}</text></g>`
  );
}

/** Return the SVG path data of the edge into `node`, which is empty for the root. */
function buildEdgePath({ parentNode, x, top, curveStartY, curveEndY, edgeStartOffset }) {
  if (!parentNode) return "";
  const startX = parentNode.x + edgeStartOffset;
  const startY = parentNode.top + parentNode.box.height;
  const controlY = (curveStartY + curveEndY) / 2;
  return `M${startX} ${startY}V${curveStartY}C${startX} ${controlY} ${x} ${controlY} ${x} ${curveEndY}V${top}`;
}

/** `path` is a Set or Map of the ids of the nodes to emphasize, or null. */
function getPathClass(node, path) {
  if (!path) return "";
  return path.has(node.id) ? "on-path" : "off-path";
}

function renderEdge(node, path) {
  const pathData = buildEdgePath(node);
  const renderLine = (color, width) => `<path d="${pathData}" fill="none" stroke="${color}" stroke-width="${width}"/>`;
  const pathLine = path?.has(node.id) ? renderLine(TEXT_COLOR, PATH_LINE_WIDTH) : "";
  return `<g class="${getPathClass(node, path)}">${renderLine(node.edgeColor, node.edgeWidth)}${pathLine}</g>`;
}

/** Return the edge label and the box of `node`. `overlay` is drawn over the box, whose group gets `attributes`. */
function renderNode(node, path, overlay, attributes = "") {
  const { x, top, box, edgeLabel, edgeLabelTop } = node;
  const pathClass = getPathClass(node, path);
  // An off-path label is translucent; the opaque background keeps the edge from showing through it.
  const labelContent = renderBoxRectangle(edgeLabel, "background") + edgeLabel.svg;
  const outline = path?.has(node.id) ? renderBoxRectangle(box, "path-outline") : "";
  return (
    `<g class="${pathClass}" transform="translate(${x} ${edgeLabelTop})">${labelContent}</g>` +
    `<g class="${pathClass}" transform="translate(${x} ${top})" ${attributes}>${box.svg}${outline}${overlay}</g>`
  );
}

/** Return `nodes` as blocks without text. One path per color keeps the element count independent of size. */
function renderOverview(nodes, { path, markedIds, scale, verticalScale }) {
  const buildBlockPath = ({ x, top, box }) => {
    const width = Math.max(box.width, MIN_OVERVIEW_BLOCK_SIZE / scale);
    return `M${x - width / 2} ${top}h${width}v${Math.max(box.height, MIN_OVERVIEW_BLOCK_SIZE / verticalScale)}h${-width}z`;
  };
  const renderEdges = (edgeNodes, color, width) => {
    const pathData = edgeNodes.map(buildEdgePath).join("");
    return `<path d="${pathData}" fill="none" stroke="${color}" stroke-width="${width}" vector-effect="non-scaling-stroke"/>`;
  };
  const blocks = [...Map.groupBy(nodes, (node) => (node.isExpanded ? BORDER_COLOR : node.color))].map(
    ([color, colorNodes]) => `<path d="${colorNodes.map(buildBlockPath).join("")}" fill="${color}"/>`,
  );
  const pathNodes = nodes.filter((node) => path?.has(node.id));
  const markedPathData = nodes.filter((node) => markedIds.has(node.id)).map(buildBlockPath).join("");
  return (
    renderEdges(nodes, BORDER_COLOR, 0.9) +
    blocks.join("") +
    renderEdges(pathNodes, TEXT_COLOR, PATH_LINE_WIDTH) +
    `<path class="mark-outline" d="${markedPathData}" vector-effect="non-scaling-stroke"/>`
  );
}

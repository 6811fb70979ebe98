// A port of the layout in views/plot/layout.py and views/plot/scene.py. It runs after every expand or collapse.
//
// A contour is the left or right boundary of a subtree, `{ xs, shift }`: one x per depth, deepest first, and a
// shift that must be added to each.

// Below a node's box, for its expand or collapse badge.
const BADGE_MARGIN = 14;
const MIN_CURVE_HEIGHT = 30;
const MAX_CURVE_HEIGHT = 140;
const CURVE_ASPECT_RATIO = 7;

/** Return `outer`, extended by `inner` at the depths that only `inner` has. `inner` may be overwritten. */
function mergeContours(outer, inner) {
  const extraDepth = inner.xs.length - outer.xs.length;
  if (extraDepth <= 0) return outer;
  for (const [index, x] of outer.xs.entries()) inner.xs[extraDepth + index] = x + outer.shift - inner.shift;
  return inner;
}

/** Set `offsetFromParent` on each of `siblings`, side by side, and return their combined contours. */
function packSubtrees(siblings, nodeSpacing) {
  let { left, right } = siblings[0].contours;
  const offsets = [0];
  for (const { contours: next } of siblings.slice(1)) {
    let overlap = -Infinity;
    for (let depth = 1; depth <= Math.min(right.xs.length, next.left.xs.length); depth++) {
      overlap = Math.max(overlap, right.xs.at(-depth) - next.left.xs.at(-depth));
    }
    const offset = overlap + right.shift - next.left.shift + nodeSpacing;
    offsets.push(offset);
    next.left.shift += offset;
    next.right.shift += offset;
    left = mergeContours(left, next.left);
    right = mergeContours(next.right, right);
  }
  const center = offsets.at(-1) / 2;
  for (const [index, sibling] of siblings.entries()) sibling.offsetFromParent = offsets[index] - center;
  left.shift -= center;
  right.shift -= center;
  return { left, right };
}

/** Not `Math.max(...values)`, which overflows the stack for a wide tree. */
function findMaximum(nodes, getValue) {
  return nodes.reduce((maximum, node) => Math.max(maximum, getValue(node)), 0);
}

function getNodeBottom(node) {
  return node.top + node.box.height + BADGE_MARGIN;
}

/** Return the extent of positioned `nodes`, which include the root. */
function measureBounds(nodes) {
  return {
    left: -findMaximum(nodes, (node) => node.halfWidth - node.x),
    right: findMaximum(nodes, (node) => node.x + node.halfWidth),
    bottom: findMaximum(nodes, getNodeBottom),
  };
}

/**
 * Position the visible nodes from `root`, and return them in breadth-first order.
 * Sets each one's `x` (center), `halfWidth`, `top`, `edgeLabelTop`, and its edge's `curveStartY` and `curveEndY`.
 */
function computeTreeLayout(root, spacing) {
  const getVisibleChildren = (node) => (node.isExpanded ? node.children : []);
  const nodesByDepth = [];
  for (let depthNodes = [root]; depthNodes.length > 0; depthNodes = depthNodes.flatMap(getVisibleChildren)) {
    nodesByDepth.push(depthNodes);
  }
  const visibleNodes = nodesByDepth.flat();

  for (const node of visibleNodes.toReversed()) {
    node.contours = node.isExpanded
      ? packSubtrees(getVisibleChildren(node), spacing.node)
      : { left: { xs: [], shift: 0 }, right: { xs: [], shift: 0 } };
    node.halfWidth = Math.max(node.box.width, node.edgeLabel.width) / 2;
    const { left, right } = node.contours;
    left.xs.push(-node.halfWidth - left.shift);
    right.xs.push(node.halfWidth - right.shift);
  }

  root.offsetFromParent = 0;
  let curveStartY = 0;
  for (const [depth, depthNodes] of nodesByDepth.entries()) {
    const maxDistance = findMaximum(depthNodes, (node) => Math.abs(node.offsetFromParent));
    const curveHeight = Math.min(MIN_CURVE_HEIGHT + maxDistance / CURVE_ASPECT_RATIO, MAX_CURVE_HEIGHT);
    const curveEndY = depth === 0 ? 0 : curveStartY + curveHeight;
    const top = curveEndY + findMaximum(depthNodes, (node) => node.edgeLabel.height) + spacing.edgeLabel;
    for (const node of depthNodes) {
      const x = (node.parentNode?.x ?? 0) + node.offsetFromParent;
      const edgeLabelTop = top - spacing.edgeLabel - node.edgeLabel.height;
      Object.assign(node, { x, top, edgeLabelTop, curveStartY, curveEndY });
    }
    curveStartY = top + findMaximum(depthNodes, (node) => node.box.height) + BADGE_MARGIN;
  }
  return visibleNodes;
}

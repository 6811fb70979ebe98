// A tree that can be panned, zoomed, expanded and selected. Only the nodes in the viewport are drawn.
//
// The scale changes only when the user zooms. Text is never drawn too small to read: below MIN_DETAIL_SCALE the
// boxes become colored blocks, with as many titles as fit at a fixed size.

const MIN_SCALE = 1e-5;
const MAX_SCALE = 3;
const MIN_DETAIL_SCALE = 0.75;
const LEGIBLE_SCALE = 0.9;
const MAX_FIT_SCALE = 1.15;
const ZOOM_STEP = 1.4;

// In screen pixels.
const HORIZONTAL_MARGIN = 16;
const VERTICAL_MARGIN = 12;
const PAN_STEP = 80;
const OVERVIEW_FONT_SIZE = 12;
const OVERVIEW_TITLE_SPACING = 36;
const MAX_OVERVIEW_TITLE_LENGTH = 24; // In characters.

/** Return the nodes from the root to `node`. */
function getPathFromRoot(node) {
  const path = [];
  for (let ancestor = node; ancestor; ancestor = ancestor.parentNode) path.push(ancestor);
  return path.reverse();
}

/** Return the shortest shift that brings the range from `start` to `end` between `min` and `max`. */
function computeShiftIntoRange(start, end, min, max) {
  return Math.max(min - start, Math.min(0, max - end));
}

class TreeCanvas {
  /** Every node in preorder, each with its `id`, `path`, `depth`, `parentNode`, `children` and `isExpanded`. */
  nodes = [];
  /** The nodes whose ancestors are all expanded, in breadth-first order. */
  visibleNodes = [];
  selectedNode = null;
  /** A Set or Map of the ids of the nodes to emphasize, which fades all others; or null. */
  decisionPath = null;
  /** The ids of the nodes to outline, such as search results. */
  markedIds = new Set();
  // A point (x, y) of the layout is drawn at (offsetX + x * scale, offsetY + y * verticalScale).
  offsetX = 0;
  offsetY = 0;
  scale = 1;
  #treeHeight = 0;
  #isRedrawPending = false;

  /**
   * Draw in the empty element `svg`. `onSelect(node)` is called when the user clicks a node or presses Enter on
   * it, and `onLayout()` after nodes have been expanded or collapsed.
   */
  constructor(svg, { onSelect = () => {}, onLayout = () => {} } = {}) {
    Object.assign(this, { svg, onSelect, onLayout });
    svg.classList.add("tree-canvas", "tree-drawing");
    svg.setAttribute("tabindex", "0");
    svg.innerHTML = '<g id="drawing"></g><g class="overview-titles"></g>';
    addGestureListeners(svg, {
      onTap: (target, position) => this.#handleTap(target, position),
      onPan: (deltaX, deltaY) => this.panBy(deltaX, deltaY),
      onZoom: (factor, center) => this.zoomBy(factor, center),
    });
    svg.addEventListener("keydown", (event) => this.#handleKeyDown(event));
    let previousWidth = svg.clientWidth;
    new ResizeObserver(() => {
      if (svg.clientWidth === 0) return; // Hidden, as it is in print.
      this.panBy((svg.clientWidth - previousWidth) / 2, 0);
      previousWidth = svg.clientWidth;
    }).observe(svg);
  }

  /**
   * Show `tree`, which `serialize_tree` in canvas.py returns. A later call keeps the zoom, the position, the
   * selection and the collapsed nodes, which it matches by path; new splits are expanded.
   */
  setTree({ nodes, spacing, messages, initialDepth, isDepthFixed }) {
    const previousNodeByPath = new Map(this.nodes.map((node) => [node.path, node]));
    const selectedPath = this.selectedNode?.path;
    const anchorCandidates = this.#listAnchorCandidates(this.selectedNode);
    Object.assign(this, { nodes, spacing, messages, decisionPath: null, markedIds: new Set() });
    for (const [id, node] of nodes.entries()) {
      const parentNode = nodes[node.parent];
      Object.assign(node, { id, parentNode, children: [], depth: parentNode ? parentNode.depth + 1 : 0 });
      const branchNumber = parentNode?.children.push(node);
      node.path = node.depth > 1 ? `${parentNode.path}.${branchNumber}` : String(branchNumber ?? "root");
    }
    this.selectedNode = this.findNode(selectedPath);
    if (previousNodeByPath.size === 0) {
      this.#showInitialView(initialDepth, isDepthFixed);
      return;
    }
    for (const node of nodes) {
      const previous = previousNodeByPath.get(node.path);
      node.isExpanded = node.children.length > 0 && (!previous?.children.length || previous.isExpanded);
    }
    this.#updateLayout(anchorCandidates);
  }

  /** Return the node at `path`, such as "root" or "2.1", or null. */
  findNode(path) {
    return this.nodes.find((node) => node.path === path) ?? null;
  }

  /** Select `node`, or nothing if it is null. This does not call `onSelect`. */
  selectNode(node) {
    this.selectedNode = node;
    this.requestRedraw();
  }

  toggleNode(node) {
    if (node.children.length === 0) return;
    const anchorCandidates = this.#listAnchorCandidates(node);
    node.isExpanded = !node.isExpanded;
    this.#updateLayout(anchorCandidates);
  }

  /** Expand exactly the nodes above `depth`. The node nearest to the center of the view stays where it is. */
  expandToDepth(depth) {
    const anchorCandidates = this.#listAnchorCandidates();
    for (const node of this.nodes) node.isExpanded = node.children.length > 0 && node.depth < depth;
    this.#updateLayout(anchorCandidates);
  }

  /** Expand the ancestors of `node`, and pan no further than is needed to show it and as many of them as fit. */
  revealNode(node) {
    const path = getPathFromRoot(node);
    const anchorCandidates = this.#listAnchorCandidates();
    for (const ancestor of path.slice(0, -1)) ancestor.isExpanded = true;
    this.#updateLayout(anchorCandidates);
    for (const pathNode of path) this.#panIntoView(pathNode);
  }

  /** Show the whole tree. If it does not fit at `minScale`, show its root. */
  zoomToFit(minScale = MIN_SCALE, maxScale = MAX_FIT_SCALE) {
    const { left, right, bottom } = measureBounds(this.visibleNodes);
    const widthScale = (this.svg.clientWidth - 2 * HORIZONTAL_MARGIN) / (right - left);
    const heightScale = (this.svg.clientHeight - 2 * VERTICAL_MARGIN) / bottom;
    this.scale = Math.max(Math.min(maxScale, widthScale, heightScale), minScale);
    const centerX = this.scale <= widthScale ? (left + right) / 2 : 0;
    this.offsetX = this.svg.clientWidth / 2 - centerX * this.scale;
    this.offsetY = VERTICAL_MARGIN;
    this.requestRedraw();
  }

  /** Leave the overview, if that is shown, keeping the screen point `center` fixed. */
  zoomToDetail(center) {
    if (this.scale < MIN_DETAIL_SCALE) this.zoomBy(LEGIBLE_SCALE / this.scale, center);
  }

  panBy(deltaX, deltaY) {
    this.offsetX += deltaX;
    this.offsetY += deltaY;
    this.requestRedraw();
  }

  /** Multiply the scale by `factor`, within its limits, keeping the screen point `center` fixed. */
  zoomBy(factor, center = { x: this.svg.clientWidth / 2, y: this.svg.clientHeight / 2 }) {
    const previousScale = this.scale;
    const previousVerticalScale = this.verticalScale;
    this.scale = Math.min(Math.max(this.scale * factor, MIN_SCALE), MAX_SCALE);
    this.panBy(
      (center.x - this.offsetX) * (1 - this.scale / previousScale),
      (center.y - this.offsetY) * (1 - this.verticalScale / previousVerticalScale),
    );
  }

  /** Zoomed out uniformly, a wide tree would be a thin strip, so it stops shrinking at the viewport's height. */
  get verticalScale() {
    if (this.scale >= MIN_DETAIL_SCALE) return this.scale;
    const fillingScale = (this.svg.clientHeight - 2 * VERTICAL_MARGIN) / this.#treeHeight;
    return Math.max(this.scale, Math.min(MIN_DETAIL_SCALE, fillingScale));
  }

  /** Draw once at the next animation frame, however often this is called before it. */
  requestRedraw() {
    if (this.#isRedrawPending) return;
    this.#isRedrawPending = true;
    requestAnimationFrame(() => {
      this.#isRedrawPending = false;
      this.drawTree();
    });
  }

  drawTree() {
    const nodes = this.#findNodesInViewport();
    const { decisionPath: path, markedIds, scale, verticalScale } = this;
    const focusedId = this.svg.contains(document.activeElement) && document.activeElement.dataset.node;
    const [drawing, overviewTitles] = this.svg.children;
    drawing.setAttribute("transform", `translate(${this.offsetX} ${this.offsetY}) scale(${scale} ${verticalScale})`);
    if (scale < MIN_DETAIL_SCALE) {
      drawing.innerHTML = renderOverview(nodes, { path, markedIds, scale, verticalScale });
      overviewTitles.innerHTML = this.#renderOverviewTitles(nodes);
    } else {
      const edges = nodes.map((node) => renderEdge(node, path));
      drawing.innerHTML = edges.join("") + nodes.map((node) => this.#renderNode(node)).join("");
      overviewTitles.innerHTML = "";
    }
    if (focusedId) this.#focusNode(focusedId); // Replacing the elements drops the keyboard focus.
  }

  /** Return the text of the badge of the internal node `node`. */
  formatBadge({ isExpanded, leafCount }) {
    return isExpanded ? "−" : formatMessage(this.messages.collapsedLeaves, { count: formatCount(leafCount) });
  }

  /** Expand to `depth` or, unless `isDepthFixed`, to the greatest depth up to it whose width fits legibly. */
  #showInitialView(depth, isDepthFixed) {
    const maxWidth = (this.svg.clientWidth - 2 * HORIZONTAL_MARGIN) / LEGIBLE_SCALE;
    for (let visibleDepth = depth; ; visibleDepth--) {
      this.expandToDepth(visibleDepth);
      const { left, right } = measureBounds(this.visibleNodes);
      if (isDepthFixed || visibleDepth <= 1 || right - left <= maxWidth) break;
    }
    // Expanding a node never zooms out, so leave room for the nodes that are still hidden.
    const hasHiddenNodes = this.visibleNodes.length < this.nodes.length;
    this.zoomToFit(LEGIBLE_SCALE, hasHiddenNodes ? LEGIBLE_SCALE : MAX_FIT_SCALE);
  }

  /** Return a function from a visible node to the screen position of the middle of its top side. */
  #createProjection() {
    const { offsetX, offsetY, scale, verticalScale } = this;
    return (node) => ({ x: offsetX + node.x * scale, y: offsetY + node.top * verticalScale });
  }

  /**
   * Return the screen positions of a node and then its ancestors, one of which will survive a change of layout.
   * The node is `preferredNode` if that is visible, and otherwise the one nearest to the center of the view.
   */
  #listAnchorCandidates(preferredNode) {
    if (this.visibleNodes.length === 0) return [];
    const project = this.#createProjection();
    const { clientWidth, clientHeight } = this.svg;
    const measureDistance = (node) => Math.hypot(project(node).x - clientWidth / 2, project(node).y - clientHeight / 2);
    const anchor = this.visibleNodes.includes(preferredNode)
      ? preferredNode
      : this.visibleNodes.reduce((nearest, node) => (measureDistance(node) < measureDistance(nearest) ? node : nearest));
    return getPathFromRoot(anchor).map((node) => ({ path: node.path, ...project(node) })).reverse();
  }

  /** Recompute the layout, keeping the first of `anchorCandidates` that is still visible where it was. */
  #updateLayout(anchorCandidates) {
    this.visibleNodes = computeTreeLayout(this.nodes[0], this.spacing);
    this.#treeHeight = measureBounds(this.visibleNodes).bottom;
    const nodeByPath = new Map(this.visibleNodes.map((node) => [node.path, node]));
    const anchor = anchorCandidates.find(({ path }) => nodeByPath.has(path));
    if (anchor) {
      const node = nodeByPath.get(anchor.path);
      const { x, y } = this.#createProjection()(node);
      this.panBy(anchor.x - x, anchor.y - y);
      if (anchor !== anchorCandidates[0]) this.#panIntoView(node);
    }
    this.onLayout();
  }

  #panIntoView(node) {
    const { offsetX, offsetY, scale, verticalScale } = this;
    const [left, right] = [node.x - node.halfWidth, node.x + node.halfWidth].map((x) => offsetX + x * scale);
    const [top, bottom] = [node.edgeLabelTop, getNodeBottom(node)].map((y) => offsetY + y * verticalScale);
    this.panBy(
      computeShiftIntoRange(left, right, HORIZONTAL_MARGIN, this.svg.clientWidth - HORIZONTAL_MARGIN),
      computeShiftIntoRange(top, bottom, VERTICAL_MARGIN, this.svg.clientHeight - VERTICAL_MARGIN),
    );
  }

  /** Return the visible nodes whose box, or whose edge from the parent, may intersect the viewport. */
  #findNodesInViewport() {
    const { scale, verticalScale } = this;
    const left = -this.offsetX / scale;
    const right = (this.svg.clientWidth - this.offsetX) / scale;
    const top = -this.offsetY / verticalScale;
    const bottom = (this.svg.clientHeight - this.offsetY) / verticalScale;
    return this.visibleNodes.filter((node) => {
      const parent = node.parentNode ?? node;
      return (
        Math.max(node.x, parent.x) + node.halfWidth > left &&
        Math.min(node.x, parent.x) - node.halfWidth < right &&
        parent.top < bottom &&
        getNodeBottom(node) > top
      );
    });
  }

  #renderNode(node) {
    const isSelected = node === this.selectedNode;
    let overlay = this.markedIds.has(node.id) ? renderBoxRectangle(node.box, "mark-outline", 3) : "";
    if (isSelected) overlay += renderBoxRectangle(node.box, "selection-outline", 3);
    let attributes = `data-node="${node.id}" data-path="${node.path}" role="button" tabindex="0" aria-current="${isSelected}"`;
    if (node.children.length > 0) {
      overlay += renderBadge(node, this.formatBadge(node));
      attributes += ` aria-expanded="${node.isExpanded}"`;
    }
    return renderNode(node, this.decisionPath, overlay, attributes);
  }

  /** Return the titles of `nodes` in screen coordinates, without any that would overlap an earlier one. */
  #renderOverviewTitles(nodes) {
    const project = this.#createProjection();
    const titles = [];
    const isFree = (x, y, width) =>
      titles.every(
        (title) =>
          Math.abs(title.y - y) > OVERVIEW_TITLE_SPACING ||
          Math.abs(title.x - x) > (title.width + width) / 2 + OVERVIEW_TITLE_SPACING,
      );
    for (const node of nodes) {
      const { x, y } = project(node);
      if (!isFree(x, y, 0)) continue; // Rejects most nodes of a large tree without measuring their text.
      const characters = [...node.title];
      if (characters.length > MAX_OVERVIEW_TITLE_LENGTH) {
        characters.splice(MAX_OVERVIEW_TITLE_LENGTH / 2, characters.length - MAX_OVERVIEW_TITLE_LENGTH, "…");
      }
      const text = characters.join("");
      const width = measureTextWidth(text, OVERVIEW_FONT_SIZE);
      const isClipped = x < width / 2 || x + width / 2 > this.svg.clientWidth;
      if (!isClipped && isFree(x, y, width)) titles.push({ x, y, width, text });
    }
    const renderTitle = ({ x, y, text }) =>
      `<text x="${x}" y="${y + OVERVIEW_FONT_SIZE}" font-size="${OVERVIEW_FONT_SIZE}">${escapeMarkup(text)}</text>`;
    return titles.map(renderTitle).join("");
  }

  #focusNode(id) {
    (this.svg.querySelector(`[data-node="${id}"]`) ?? this.svg).focus({ preventScroll: true });
  }

  #findNodeOfElement(element) {
    return this.nodes[element.closest("[data-node]")?.dataset.node];
  }

  #selectAndNotify(node) {
    this.selectNode(node);
    this.onSelect(node);
  }

  #handleTap(target, position) {
    const node = this.#findNodeOfElement(target);
    if (!node) this.zoomToDetail(position);
    else if (target.closest(".badge")) this.toggleNode(node);
    else this.#selectAndNotify(node);
  }

  /** Move the keyboard focus to `node`, if it exists. */
  #moveFocus(node) {
    if (!node) return;
    if (node.parentNode?.isExpanded === false) this.toggleNode(node.parentNode);
    this.#panIntoView(node);
    this.drawTree();
    this.#focusNode(node.id);
  }

  /** Return the handlers of the keys that act on the focused `node`. */
  #createNodeKeyHandlers(node) {
    const depthNodes = this.visibleNodes.filter(({ depth }) => depth === node.depth);
    const index = depthNodes.indexOf(node);
    return {
      ArrowLeft: () => this.#moveFocus(depthNodes[index - 1]),
      ArrowRight: () => this.#moveFocus(depthNodes[index + 1]),
      ArrowUp: () => this.#moveFocus(node.parentNode),
      ArrowDown: () => this.#moveFocus(node.children[0]),
      Enter: () => this.#selectAndNotify(node),
      " ": () => this.toggleNode(node),
    };
  }

  #handleKeyDown(event) {
    const node = event.shiftKey ? undefined : this.#findNodeOfElement(event.target);
    const handlersByKey = {
      ArrowLeft: () => this.panBy(PAN_STEP, 0),
      ArrowRight: () => this.panBy(-PAN_STEP, 0),
      ArrowUp: () => this.panBy(0, PAN_STEP),
      ArrowDown: () => this.panBy(0, -PAN_STEP),
      "+": () => this.zoomBy(ZOOM_STEP),
      "-": () => this.zoomBy(1 / ZOOM_STEP),
      Home: () => this.#moveFocus(this.nodes[0]),
      ...(node && this.#createNodeKeyHandlers(node)),
    };
    const handler = handlersByKey[event.key];
    if (!handler || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    handler();
  }
}

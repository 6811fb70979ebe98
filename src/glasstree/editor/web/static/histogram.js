// A numeric feature's rows and outcome by bin, with threshold lines that can be dragged.

const PLOT = { left: 44, right: 392, top: 10, bottom: 130 }; // In the units of the SVG's viewBox.
const DRAG_STEPS_PER_BIN = 10;
const MAX_AXIS_LABEL_CHARACTERS = 36; // In all the labels together.

class Histogram {
  /** `onDrag` and `onDrop` receive the thresholds, in ascending order. */
  constructor(svg, { onDrag, onDrop }) {
    this.svg = svg;
    const moveThreshold = (event) => {
      this.thresholds[this.draggedIndex] = this.readValue(event);
      this.drawThresholds();
      onDrag(this.thresholds.toSorted((a, b) => a - b));
    };
    svg.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      const distances = this.thresholds.map((threshold) => Math.abs(threshold - this.readValue(event)));
      this.draggedIndex = Math.max(0, distances.indexOf(Math.min(...distances)));
      svg.setPointerCapture(event.pointerId);
    });
    svg.addEventListener("pointermove", (event) => {
      if (svg.hasPointerCapture(event.pointerId)) moveThreshold(event);
    });
    svg.addEventListener("pointerup", (event) => {
      if (!svg.hasPointerCapture(event.pointerId)) return;
      moveThreshold(event);
      onDrop();
    });
  }

  computeX(value) {
    const { edges } = this.feature;
    const fraction = Math.min(1, Math.max(0, (value - edges[0]) / (edges.at(-1) - edges[0])));
    return PLOT.left + fraction * (PLOT.right - PLOT.left);
  }

  /** Return the round value nearest to the pointer. */
  readValue(event) {
    const { edges } = this.feature;
    const { x } = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.svg.getScreenCTM().inverse());
    const fraction = Math.min(1, Math.max(0, (x - PLOT.left) / (PLOT.right - PLOT.left)));
    const step = this.feature.step ?? (edges[1] - edges[0]) / DRAG_STEPS_PER_BIN;
    const value = edges[0] + fraction * (edges.at(-1) - edges[0]);
    return Number((Math.round(value / step) * step).toPrecision(12));
  }

  setFeature(feature) {
    this.feature = feature;
    this.thresholds = [...feature.thresholds];
    const { bins, edges } = feature;
    const maxRows = Math.max(1, ...bins.map((bin) => bin.rows));
    const byOutcome = bins.filter((bin) => bin.outcome !== null).sort((a, b) => a.outcome - b.outcome);
    const [lowest, highest] = [byOutcome[0], byOutcome.at(-1)];
    const computeY = (fraction) => PLOT.bottom - fraction * (PLOT.bottom - PLOT.top);
    const computeOutcomeY = (bin) => computeY((bin.outcome - lowest.outcome) / (highest.outcome - lowest.outcome || 1));
    const labelStride = Math.ceil((bins.length * Math.max(...bins.map((bin) => bin.label.length))) / MAX_AXIS_LABEL_CHARACTERS);

    const shapes = bins.flatMap((bin, index) => {
      const [left, right] = [this.computeX(edges[index]), this.computeX(edges[index + 1])];
      const y = computeY(bin.rows / maxRows);
      const tooltip = buildChartElement("title", {}, describeBin(messages.binSummary, bin, feature));
      const parts = [buildChartElement("rect", { x: left, y, width: right - left - 1, height: PLOT.bottom - y }, tooltip)];
      if (bin.outcome !== null) {
        parts.push(buildChartElement("circle", { cx: (left + right) / 2, cy: computeOutcomeY(bin), r: 3 }));
      }
      if (index % labelStride === 0 && index < bins.length - labelStride / 2) {
        parts.push(buildChartElement("text", { x: right, y: PLOT.bottom + 15, "text-anchor": "middle" }, bin.label));
      }
      return parts;
    });
    const outcomeLabels = (lowest ? [lowest, highest] : []).map((bin) => {
      const position = { x: PLOT.left - 4, y: computeOutcomeY(bin) + 3 };
      return buildChartElement("text", { ...position, class: "outcome", "text-anchor": "end" }, bin.outcomeText);
    });
    this.lines = buildChartElement("g", {});
    this.svg.replaceChildren(...shapes, ...outcomeLabels, this.lines);
    this.drawThresholds();
  }

  drawThresholds() {
    const positions = this.thresholds.map((threshold) => this.computeX(threshold));
    this.lines.replaceChildren(...positions.map((x) => buildChartElement("line", { x1: x, x2: x, y1: 0, y2: PLOT.bottom + 3 })));
  }
}

function describeBin(template, bin, { outcomeName }) {
  return formatMessage(template, { label: bin.label, rows: bin.rowsText, outcome: bin.outcomeText, outcomeName });
}

// The form that splits the selected node on one feature.

const MAX_LISTED_CATEGORIES = 100;

class SplitForm {
  /** `onSplit` receives the fields of a split action. */
  constructor(onSplit) {
    const submit = () => onSplit(this.readFields());
    this.histogram = new Histogram(getElement("histogram"), {
      onDrag: (thresholds) => (getElement("threshold").value = thresholds.join("; ")),
      // Replacing another feature's split discards its subtree, so that takes the button.
      onDrop: () => this.replacesSplit || submit(),
    });
    getElement("category-filter").addEventListener("input", () => this.drawCategories());
    onSubmit("split-form", submit);
  }

  setNode({ feature, isLeaf }) {
    this.feature = feature;
    this.replacesSplit = !isLeaf && !feature.isCurrent;
    const isCategorical = feature.levelBranches !== null;
    getElement("feature").value = feature.name;
    getElement("numeric-fields").hidden = isCategorical;
    getElement("category-fields").hidden = !isCategorical;
    getElement("split").textContent = isLeaf ? messages.split : feature.isCurrent ? messages.moveSplit : messages.replaceSplit;
    getElement("missing-summary").textContent = feature.missing.rows ? describeBin(messages.missingSummary, feature.missing, feature) : "";
    fillSelect("missing-branch", Array.from({ length: feature.branchCount }, (_, index) => index + 1), messages.automatic);
    getElement("missing-branch").value = feature.missingBranch ?? "";
    if (isCategorical) {
      Object.assign(getElement("category-filter"), { value: "", hidden: feature.bins.length <= MAX_LISTED_CATEGORIES });
      this.drawCategories();
    } else {
      getElement("categories").replaceChildren(); // An invalid hidden field would block the form.
      getElement("threshold").value = feature.thresholdText;
      getElement("chart-legend").textContent = formatMessage(messages.chartLegend, { outcome: feature.outcomeName });
      this.histogram.setFeature(feature);
    }
  }

  drawCategories() {
    const { bins, levelBranches, outcomeName } = this.feature;
    const query = getElement("category-filter").value.toLowerCase();
    const codes = [...bins.keys()].filter((code) => bins[code].label.toLowerCase().includes(query));
    if (codes.length > MAX_LISTED_CATEGORIES) codes.sort((a, b) => bins[b].rows - bins[a].rows).splice(MAX_LISTED_CATEGORIES);
    const outcomes = codes.map((code) => bins[code].outcome ?? 0);
    const range = { min: Math.min(0, ...outcomes), max: Math.max(...outcomes) };
    const rows = codes.map((code) => {
      const bin = bins[code];
      const input = buildElement("input", {
        type: "number",
        min: 1,
        max: Math.max(2, bins.length),
        required: true,
        value: levelBranches[code],
        ariaLabel: formatMessage(messages.branchOf, { category: bin.label }),
        oninput: () => input.validity.valid && (levelBranches[code] = input.valueAsNumber),
      });
      const meter = buildElement("meter", { ...range, value: bin.outcome ?? range.min, ariaHidden: true });
      return [bin.label, bin.rowsText, buildElement("span", {}, bin.outcomeText, meter), input];
    });
    fillTable("categories", [messages.category, messages.rows, outcomeName, messages.branch], rows);
  }

  readFields() {
    const { name, levelBranches, missingBranch } = this.feature;
    const selectedBranch = Number(getElement("missing-branch").value) || null;
    return {
      feature: name,
      levelBranches,
      threshold: levelBranches ? null : getElement("threshold").value,
      missingBranch: selectedBranch === missingBranch ? null : selectedBranch,
    };
  }
}

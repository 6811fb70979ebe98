// On a phone the tree plot is wider than the screen. Scroll to its center, where the root is.
for (const plot of document.querySelectorAll(".tree-plot")) {
  plot.scrollLeft = (plot.scrollWidth - plot.clientWidth) / 2;
}

// The steps come from build_threshold_slider, with all their text already formatted.
for (const container of document.querySelectorAll(".threshold-slider")) {
  const steps = JSON.parse(container.dataset.steps);
  const slider = container.querySelector("input");
  const resetButton = container.querySelector("button");

  const showSelectedStep = () => {
    const step = steps[slider.valueAsNumber];
    const cellTexts = step.cells.flat();
    for (const [index, cell] of container.querySelectorAll("td").entries()) cell.textContent = cellTexts[index];
    container.querySelector("output").textContent = step.threshold;
    slider.setAttribute("aria-valuetext", `threshold ${step.threshold}`);
    resetButton.disabled = slider.value === slider.defaultValue;
  };

  slider.addEventListener("input", showSelectedStep);
  resetButton.addEventListener("click", () => {
    slider.value = slider.defaultValue;
    showSelectedStep();
  });
  // The controls stay hidden where scripts do not run.
  container.querySelector(".slider-controls").hidden = false;
  showSelectedStep();
}

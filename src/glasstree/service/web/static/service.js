// The entry point of all service pages, and the pages that change the settings.

import {
  addListener,
  findElement,
  findElements,
  handleLoginForm,
  navigateTo,
  runAction,
  sendRequest,
  showStoredNotice,
  storeNotice,
  translate,
} from "./actions.js";
import { initializeCaseListPage, initializeCasePage, saveCommentStep } from "./review.js";
import { initializeShortcuts } from "./shortcuts.js";

const PREVIEW_DEBOUNCE_MILLISECONDS = 120;
const MONITOR_REFRESH_MILLISECONDS = 60_000;

/** Change the model, the threshold or a setting, provided that it is still as this page shows it. */
function changeSettings(subject, method, path, body, query = {}) {
  const parameters = new URLSearchParams({ ...query, expected_revision: document.body.dataset.settingsRevision });
  runAction({
    subject,
    async run() {
      await sendRequest(method, `${path}?${parameters}`, body);
      storeNotice(translate("Saved {subject}.", { subject }));
      await navigateTo();
    },
  });
}

// Login page

function initializeLoginPage() {
  handleLoginForm(() => {
    const nextPath = new URLSearchParams(location.search).get("next") ?? "/";
    const nextUrl = new URL(nextPath, location.origin);
    navigateTo(nextUrl.origin === location.origin ? nextUrl : "/"); // Never redirect to another origin.
  });
}

// Threshold page

const formatInteger = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;

/** A port of glasstree.formatting.format_percent, so that the preview agrees with the other pages. */
function formatPercent(fraction) {
  const isLowerHalf = fraction < 0.5;
  const distance = isLowerHalf ? fraction : Math.abs(1 - fraction);
  if (distance < 1e-12) return isLowerHalf ? "0%" : "100%";
  const exponent = Number((100 * distance).toExponential(1).split("e")[1]);
  const significantDigits = isLowerHalf ? 2 : 1;
  const decimals = Math.max(0, significantDigits - 1 - exponent);
  const options = { minimumFractionDigits: decimals, maximumFractionDigits: decimals, roundingMode: "halfEven" };
  return `${(100 * fraction).toLocaleString("en", options)}%`;
}

const FORMATTER_BY_METRIC = {
  threshold: String,
  alerts: formatInteger,
  alerts_per_day: formatInteger,
  alert_rate: formatPercent,
  recall: formatPercent,
};

function formatMetric(impact, metric) {
  return impact[metric] === null ? translate("unknown") : FORMATTER_BY_METRIC[metric](impact[metric]);
}

/** Show a response of POST /v1/threshold/preview. After an error, `preview` has only a note. */
function renderPreview(preview) {
  findElement("#preview-note").textContent = preview.note;
  if (preview.current) findElement("#preview-decision-count").textContent = formatInteger(preview.decisions);
  for (const row of findElements("#preview tbody tr")) {
    const { metric } = row.dataset;
    const [currentCell, proposedCell] = row.querySelectorAll("td");
    if (preview.current) currentCell.textContent = formatMetric(preview.current, metric);
    proposedCell.textContent = preview.proposed ? formatMetric(preview.proposed, metric) : "";
  }
}

function initializeThresholdPage() {
  const form = findElement("#threshold-form");
  if (!form) return; // The model has no threshold.
  // The value of each "mode" radio button is the name of a number input, and its key in the request.
  const getSelectedValue = () => form[form.mode.value].valueAsNumber;
  const buildRequestBody = () => ({ [form.mode.value]: getSelectedValue() });
  let latestUpdateId = 0;

  async function fetchPreview() {
    if (Number.isNaN(getSelectedValue())) return { note: translate("Enter a value.") };
    try {
      return await sendRequest("POST", "/v1/threshold/preview", buildRequestBody());
    } catch (error) {
      const loginNote = translate("Your login has expired. Reload the page to log in.");
      return { note: error.needsLogin ? loginNote : error.message };
    }
  }

  /** Debounce the input, and discard a response if the input has changed since its request. */
  async function updatePreview() {
    const updateId = ++latestUpdateId;
    await new Promise((resolve) => setTimeout(resolve, PREVIEW_DEBOUNCE_MILLISECONDS));
    if (updateId !== latestUpdateId) return;
    const preview = await fetchPreview();
    if (updateId === latestUpdateId) renderPreview(preview);
  }

  form.addEventListener("input", ({ target }) => {
    if (!target.name) return; // The reason does not affect the preview.
    if (target === form.slider) form.threshold.value = target.value;
    if (target === form.threshold) form.slider.value = target.value;
    if (target.type !== "radio") form.mode.value = target === form.slider ? "threshold" : target.name;
    updatePreview();
  });
  addListener(form, "submit", () => {
    const why = findElement("#change-reason").value;
    changeSettings(translate("the threshold"), "PUT", "/v1/threshold", buildRequestBody(), { why });
  });
  updatePreview();
}

// Monitor page

function initializeMonitorPage() {
  const findEditedInputs = () =>
    findElements("#settings-form input").filter((input) => input.value !== input.defaultValue);

  addListener(findElement("#settings-form"), "submit", () => {
    // Send only the edited settings, so that a colleague's change to another one is no conflict.
    const entries = findEditedInputs().map(({ id, value }) => [id, value === "" ? null : Number(value)]);
    changeSettings(translate("the change of settings"), "PATCH", "/v1/settings", Object.fromEntries(entries));
  });
  setInterval(() => {
    if (!document.hidden && findEditedInputs().length === 0) location.reload();
  }, MONITOR_REFRESH_MILLISECONDS);
}

// Models page

function initializeModelsPage() {
  for (const button of findElements("[data-post-path]")) {
    const { postPath, confirmation } = button.dataset;
    addListener(button, "click", () => {
      if (confirm(confirmation)) changeSettings(translate("the change of model"), "POST", postPath);
    });
  }
}

// All pages

const logOutStep = {
  purpose: translate("log out"),
  async run() {
    await sendRequest("POST", "/logout").catch((error) => {
      if (error.status !== 401) throw error; // With 401, the session has already ended.
    });
    await navigateTo("/login");
  },
};

const INITIALIZER_BY_PAGE = {
  login: initializeLoginPage,
  queue: initializeCaseListPage,
  judged: initializeCaseListPage,
  search: initializeCaseListPage,
  case: initializeCasePage,
  threshold: initializeThresholdPage,
  monitor: initializeMonitorPage,
  models: initializeModelsPage,
};

const notice = showStoredNotice();
INITIALIZER_BY_PAGE[document.body.dataset.page]?.(notice);
addListener(findElement("#log-out"), "click", () => runAction(saveCommentStep, logOutStep));
initializeShortcuts();
// The back button can restore a page from the browser's cache, with a released claim and outdated settings.
window.addEventListener("pageshow", ({ persisted }) => {
  if (persisted) location.reload();
});
document.body.dataset.ready = ""; // Signals that the listeners are attached.

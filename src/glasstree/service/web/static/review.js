// The pages that list cases, and the page of one case.

import {
  addListener,
  enqueueAction,
  findElement,
  findElements,
  isPageLeaving,
  navigateTo,
  runAction,
  sendRequest,
  showNotice,
  storeNotice,
  translate,
} from "./actions.js";
import { repeatableShortcuts } from "./shortcuts.js";

const MAX_SKIPPED_IDS = 1000; // The limit of POST /v1/reviews/next.
const CLAIM_RENEWAL_MILLISECONDS = 60_000;
// The second half of a double click or a double key press must not judge the case that follows.
const VERDICT_DELAY_MILLISECONDS = 500;

const { decisionId, queue, order = "score" } = findElement("#review-toolbar")?.dataset ?? {};
const commentInput = findElement("#comment");
let claimId = null; // Null unless this page holds its case.

const buildApiPath = (id, resource) => `/v1/decisions/${encodeURIComponent(id)}/${resource}`;
const buildCasePath = (id) => `/review/${encodeURIComponent(id)}?order=${order}`;
const getSkippedIds = () => JSON.parse(sessionStorage.skippedIds ?? "[]");

/** Claims and opens the next case that was not skipped, or returns to the queue if there is none. */
const openNextCaseStep = {
  purpose: translate("open the next case"),
  async run() {
    const claim = await sendRequest("POST", "/v1/reviews/next", { queue, order, skip: getSkippedIds() });
    await navigateTo(claim.case ? buildCasePath(claim.case.id) : `/review?queue=${queue}&order=${order}`);
  },
};

// Comments

const getUnsavedComment = () => commentInput?.value.trim() ?? "";

/** Saves the text in the comment field. It does nothing on a page without one. */
export const saveCommentStep = {
  subject: translate("your comment"),
  async run() {
    const text = getUnsavedComment();
    if (!text) return;
    const typedText = commentInput.value;
    await sendRequest("POST", buildApiPath(decisionId, "comments"), { text });
    commentInput.value = commentInput.value.replace(typedText, ""); // Keeps what was typed during the request.
    commentInput.dataset.lastComment = text;
    const item = findElement("#new-comment").content.cloneNode(true);
    item.querySelector("q").textContent = text;
    findElement("#history").append(item);
  },
};

function initializeComments() {
  addListener(findElement("#comment-form"), "submit", () => runAction(saveCommentStep));
  // Typing anywhere on the page writes a comment. An input method, as for Chinese, needs the focus before the
  // first key; on a touch screen that would open the keyboard.
  if (!matchMedia("(pointer: coarse)").matches) commentInput.focus({ preventScroll: true });
  document.addEventListener("keydown", ({ key, altKey, ctrlKey, metaKey, target }) => {
    const isCharacter = /^\S$/u.test(key) && !altKey && !ctrlKey && !metaKey;
    if (isCharacter && !target.matches("input")) commentInput.focus();
  });
  window.addEventListener("beforeunload", (event) => {
    if (getUnsavedComment() && !isPageLeaving()) event.preventDefault();
  });
}

// Claims

function setVerdictButtonsEnabled(isEnabled) {
  for (const button of findElements("[data-verdict]")) button.disabled = !isEnabled;
}

function enableVerdictButtonsAfterDelay(isStillAllowed = () => true) {
  setTimeout(() => setVerdictButtonsEnabled(isStillAllowed()), VERDICT_DELAY_MILLISECONDS);
}

/** Claim the case or renew the claim. If that conflicts, show why and disable the verdict buttons. */
async function claimCase({ takeOver = false } = {}) {
  const conflictElement = findElement("#claim-conflict");
  try {
    const claim = await sendRequest("POST", buildApiPath(decisionId, `claim?take_over=${takeOver}`));
    claimId = claim.claim_id;
    conflictElement.hidden = true;
    enableVerdictButtonsAfterDelay(() => claimId !== null);
  } catch (error) {
    if (error.status !== 409) throw error;
    claimId = null;
    setVerdictButtonsEnabled(false);
    const decision = await sendRequest("GET", `/v1/decisions/${encodeURIComponent(decisionId)}`);
    conflictElement.querySelector("span").textContent = error.message;
    findElement("#take-over").hidden = Boolean(decision.verdict || decision.outcome);
    conflictElement.hidden = false;
  }
}

/** A failure is ignored, because the claim expires anyway. */
async function releaseClaim() {
  if (claimId === null) return;
  const path = buildApiPath(decisionId, `claim?claim_id=${claimId}`);
  claimId = null;
  await sendRequest("DELETE", path, undefined, { keepalive: true }).catch(() => {});
}

function initializeClaim() {
  runAction({ purpose: translate("claim this case"), run: claimCase });
  addListener(findElement("#take-over"), "click", () =>
    runAction({ purpose: translate("take over this case"), run: () => claimCase({ takeOver: true }) }),
  );
  // Only activity renews a claim, so that an unattended page loses it. The next action reports any failure.
  let lastRenewalTime = Date.now();
  for (const eventType of ["keydown", "pointermove", "scroll"]) {
    document.addEventListener(eventType, () => {
      if (Date.now() - lastRenewalTime < CLAIM_RENEWAL_MILLISECONDS) return;
      lastRenewalTime = Date.now();
      enqueueAction(() => claimId !== null && claimCase().catch(() => {}));
    });
  }
  window.addEventListener("pagehide", releaseClaim);
}

// Verdicts and outcomes

function recordVerdict({ verdict, label }, isPending) {
  const saveVerdictStep = {
    subject: translate("your verdict on {id}", { id: decisionId }),
    async run() {
      const note = getUnsavedComment() || commentInput.dataset.lastComment;
      await sendRequest("POST", buildApiPath(decisionId, "verdict"), { positive: verdict === "true", note });
      claimId = null;
      commentInput.value = "";
      commentInput.dataset.lastComment = note;
      const confirmation = translate("Saved your verdict on {id}: {label}.", { id: decisionId, label });
      showNotice(confirmation);
      storeNotice(confirmation, isPending ? { judgedId: decisionId } : {});
      if (!isPending) await navigateTo(); // An amended case stays open.
    },
  };
  runAction(saveVerdictStep, openNextCaseStep);
}

function undoVerdict(id) {
  runAction(saveCommentStep, {
    subject: translate("the undo"),
    async run() {
      await sendRequest("DELETE", buildApiPath(id, "verdict"));
      storeNotice(translate("Undid your verdict on {id}.", { id }));
      await navigateTo(buildCasePath(id));
    },
  });
}

function setOutcome({ outcome, label }) {
  runAction(saveCommentStep, {
    subject: translate("the outcome"),
    async run() {
      await sendRequest("PUT", buildApiPath(decisionId, "outcome"), { positive: JSON.parse(outcome) });
      storeNotice(
        label
          ? translate("Saved the outcome of {id}: {label}.", { id: decisionId, label })
          : translate("Removed the outcome of {id}.", { id: decisionId }),
      );
      await navigateTo();
    },
  });
}

/** Add an undo button and a link to `notice`, if it confirms a verdict. */
function initializeVerdictNotice(notice) {
  if (!notice?.judgedId) return;
  findElement("#last-verdict").href = buildCasePath(notice.judgedId);
  addListener(findElement("#undo-last-verdict"), "click", () => undoVerdict(notice.judgedId));
  findElement("#verdict-notice-actions").hidden = false;
}

// Pages

export function initializeCaseListPage(notice) {
  delete sessionStorage.skippedIds;
  initializeVerdictNotice(notice);
  addListener(findElement("#start-review"), "click", () => runAction(openNextCaseStep));
  // An empty parameter is invalid, so omit the filters that are not set.
  findElement("#filter-form")?.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (!value) formData.delete(name);
  });

  const caseLinks = findElements(".case-list a");
  const moveFocus = (step) => caseLinks[Math.max(0, caseLinks.indexOf(document.activeElement) + step)]?.focus();
  repeatableShortcuts.set("j", () => moveFocus(1));
  repeatableShortcuts.set("k", () => moveFocus(-1));
}

export function initializeCasePage(notice) {
  const isPending = "pending" in findElement("#review-toolbar").dataset;
  initializeVerdictNotice(notice);
  initializeComments();
  if (isPending) initializeClaim();
  else enableVerdictButtonsAfterDelay();

  for (const button of findElements("[data-verdict]")) {
    addListener(button, "click", () => recordVerdict(button.dataset, isPending));
  }
  for (const button of findElements("[data-outcome]")) {
    addListener(button, "click", () => setOutcome(button.dataset));
  }
  addListener(findElement("#undo-verdict"), "click", () => undoVerdict(decisionId));
  addListener(findElement("#skip-case"), "click", () => {
    sessionStorage.skippedIds = JSON.stringify([...getSkippedIds(), decisionId].slice(-MAX_SKIPPED_IDS));
    runAction(saveCommentStep, openNextCaseStep);
  });
  // Release before following a link, so that the next page does not list the case as claimed.
  for (const link of findElements("a[href^='/']")) {
    link.addEventListener("click", (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return; // The link opens in another tab.
      event.preventDefault();
      runAction(saveCommentStep, { purpose: translate("leave"), run: () => releaseClaim().then(() => navigateTo(link.href)) });
    });
  }
}

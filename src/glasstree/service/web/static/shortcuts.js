// Keyboard shortcuts. Each needs a modifier, so typing cannot trigger one, and they work inside a text field.

import { findElement, findElements } from "./actions.js";

// On a Mac, Option alone types characters. On Windows, Control with Alt does: it is AltGr.
const IS_MAC = /Mac|iPhone|iPad/.test(navigator.platform);
const MODIFIER_LABEL = IS_MAC ? "⌃⌥" : "Alt+";

/** Shortcuts that have no element, keyed by letter. Only these repeat while the key is held. */
export const repeatableShortcuts = new Map();

/** Return the letter on the key. On a non-Latin layout, that is the letter at the same position. */
function getLetter({ key, code }) {
  return (/^[a-z]$/i.test(key) ? key : code.replace("Key", "")).toLowerCase();
}

/** Make each visible element that has `data-shortcut` respond to that letter. */
export function initializeShortcuts() {
  for (const label of findElements("kbd[data-letter]")) {
    label.textContent = MODIFIER_LABEL + label.dataset.letter.toUpperCase();
  }
  document.addEventListener("keydown", (event) => {
    const hasModifier = event.altKey && event.ctrlKey === IS_MAC && !event.metaKey && !event.shiftKey;
    if (!hasModifier || findElement("dialog[open]")) return;
    const letter = getLetter(event);
    const element = findElements("[data-shortcut]").find(
      (candidate) => candidate.dataset.shortcut === letter && !candidate.closest("[hidden]"),
    );
    if (!element && !repeatableShortcuts.has(letter)) return;
    event.preventDefault();
    if (!element) repeatableShortcuts.get(letter)();
    else if (element.matches("input")) element.focus();
    else if (!event.repeat) element.click();
  });
}

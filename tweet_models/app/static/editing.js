// The buttons that edit the draft or copy it to the Compare page. A button's data-action is a key of ACTIONS, and its
// data-text is JSON, so that whitespace and control characters survive HTML parsing.
import { renderError, showErrorAfter } from "./http.js";
import { isStale } from "./regions.js";
import { loadValue, saveValue } from "./storage.js";

const draftInput = document.getElementById("draft");
const ACTIONS = {
  append: (text) => replaceTextFrom(draftInput.value.length, text),
  replace: (text) => replaceTextFrom(0, text),
  compare: sendToCompare,
};

export function initDraftActions() {
  draftInput?.setSelectionRange(draftInput.value.length, draftInput.value.length);
  draftInput?.form.addEventListener("click", ({ target }) => {
    const button = target.closest("[data-action]");
    if (!button) return;
    if (isStale(button)) draftInput.focus();
    else ACTIONS[button.dataset.action](JSON.parse(button.dataset.text), button);
  });
}

/** Replace the draft from `startIndex` to its end. Like typing, this can be undone and leaves the draft focused. */
function replaceTextFrom(startIndex, text) {
  draftInput.focus();
  draftInput.setSelectionRange(startIndex, draftInput.value.length);
  document.execCommand("insertText", false, text);
}

/** Store the draft and `rewrite` in empty text areas of the Compare page, unless it has them already, and open it. */
function sendToCompare(rewrite, button) {
  const prefixes = Array.from({ length: draftInput.dataset.maxDraftCount }, (_, index) => `compare.${index + 1}`);
  const storedTexts = prefixes.map((prefix) => loadValue(`${prefix}.text`));
  const missingTexts = [draftInput.value, rewrite].filter((text) => !storedTexts.includes(text));
  const emptyPrefixes = prefixes.filter((_, index) => !storedTexts[index]?.trim());
  if (missingTexts.length > emptyPrefixes.length) {
    return showErrorAfter(button.parentElement, renderError("Compare is full. Empty some of its boxes first."));
  }
  missingTexts.forEach((text, index) => {
    saveValue(`${emptyPrefixes[index]}.text`, text);
    for (const checkbox of draftInput.form.querySelectorAll("[name=attached]")) {
      const { storageKey } = checkbox.dataset;
      saveValue(storageKey.replace("draft", emptyPrefixes[index]), loadValue(storageKey) ?? "");
    }
  });
  document.querySelector("nav [href^='/compare']").click();
}

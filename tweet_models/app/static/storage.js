// Persist each control that has a data-storage-key in sessionStorage, so that its value survives a reload of its tab.

const storage = (() => {
  try {
    return sessionStorage;
  } catch {
    return {}; // A browser may deny storage to a cross-origin frame, such as a Hugging Face Space.
  }
})();

export const loadValue = (key) => storage[key];

export function saveValue(key, value) {
  storage[key] = value;
}

/** Restore the stored value of each control, and store it on every change. An unchecked checkbox is stored as "". */
export function initPersistentControls() {
  for (const control of document.querySelectorAll("[data-storage-key]")) {
    const key = control.dataset.storageKey;
    const isCheckbox = control.type === "checkbox";
    if (isCheckbox) control.checked = Boolean(loadValue(key));
    else if (loadValue(key) !== undefined) control.value = loadValue(key);
    control.addEventListener("input", () => saveValue(key, !isCheckbox || control.checked ? control.value : ""));
  }
}

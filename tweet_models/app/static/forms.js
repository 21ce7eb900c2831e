// Submit forms with fetch, so that an error appears next to its form and the user's input is not lost.
import { post, removeErrorAfter, showErrorAfter } from "./http.js";

export function initForms() {
  document.addEventListener("submit", (event) => {
    event.preventDefault();
    if (event.target.hasAttribute("action")) submitForm(event.target);
  });
  document.addEventListener("input", ({ target }) => removeErrorAfter(target.form));
  for (const fileInput of document.querySelectorAll("[type=file]")) {
    fileInput.addEventListener("change", () => uploadFiles(fileInput));
    uploadFiles(fileInput); // A file may have been dropped before this script ran.
  }
}

async function uploadFiles(fileInput) {
  if (!fileInput.files.length) return;
  await submitForm(fileInput.form);
  fileInput.value = ""; // Otherwise, selecting the same file again would fire no change event.
}

/** Post the form. A successful submission navigates away, so any HTML that comes back is an error. */
async function submitForm(form) {
  if (form.classList.contains("submitting")) return;
  form.classList.add("submitting");
  const errorHtml = await post(form.action, new FormData(form));
  form.classList.remove("submitting");
  if (errorHtml !== null) showErrorAfter(form, errorHtml);
}

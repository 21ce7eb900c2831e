// The entry point. The server computes and renders all results; the scripts only send forms and insert the responses.
import { initDraftActions } from "./editing.js";
import { initForms } from "./forms.js";
import { initRegions } from "./regions.js";
import { initPersistentControls } from "./storage.js";

initPersistentControls(); // This comes first, so that the regions request results for the restored values.
initRegions();
initForms();
initDraftActions();

// The model menu closes on Escape and on a click outside it.
const menu = document.querySelector(".menu");
menu?.addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  menu.open = false;
  menu.querySelector("summary").focus();
});
document.addEventListener("click", (event) => {
  if (menu && !menu.contains(event.target)) menu.open = false;
});

// A saved report is a separate document. Its iframe gets the report's full height and this page's color scheme.
const reportFrame = document.querySelector("iframe");
if (reportFrame) {
  const syncReportFrame = () => {
    const root = reportFrame.contentDocument.documentElement;
    root.style.colorScheme = getComputedStyle(reportFrame).colorScheme;
    new ResizeObserver(() => (reportFrame.style.height = `${root.offsetHeight + 2}px`)).observe(root);
  };
  reportFrame.addEventListener("load", syncReportFrame);
  syncReportFrame();
}

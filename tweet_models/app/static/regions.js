// A region is an element that shows the server's response to the enclosing form.
//
// data-url is the endpoint, data-debounce-ms the pause in typing before a request, and data-poll-ms an optional polling
// interval. A slot is an element outside the region whose data-slot-of is the region's id. It receives the content of
// the response's <template> whose data-slot is the slot's id.
import { post } from "./http.js";

const RETRY_DELAY_MS = 2000;
// The upper bound on a debounce delay that is extended to a region's latency.
const MAX_ADAPTIVE_DEBOUNCE_MS = 400;

class Region {
  lastLatencyMs = 0;

  constructor(element) {
    this.element = element;
    this.form = element.closest("form");
    this.form?.addEventListener("input", () => this.invalidate());
    this.refresh();
  }

  get slots() {
    return document.querySelectorAll(`[data-slot-of="${this.element.id}"]`);
  }

  serializeForm() {
    return String(new URLSearchParams(new FormData(this.form ?? undefined)));
  }

  invalidate() {
    this.setStale(true);
    // With a slow model, the debounced regions wait longer, which leaves the CPU to the score, which has no debounce.
    const debounceMs = Number(this.element.dataset.debounceMs);
    this.scheduleRefresh(debounceMs && Math.max(debounceMs, Math.min(this.lastLatencyMs, MAX_ADAPTIVE_DEBOUNCE_MS)));
  }

  scheduleRefresh(delayMs) {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.refresh(), delayMs);
  }

  /** Request and render the content. One request is in flight at most, so responses stay in order and none queue up. */
  async refresh() {
    if (this.isInFlight) return;
    const requestBody = this.serializeForm();
    const startTime = performance.now();
    this.isInFlight = true;
    const html = await post(this.element.dataset.url, new URLSearchParams(requestBody));
    this.isInFlight = false;
    this.lastLatencyMs = performance.now() - startTime;
    if (html === null) return this.scheduleRefresh(RETRY_DELAY_MS);
    this.render(html);
    if (requestBody !== this.serializeForm()) return this.invalidate();
    this.setStale(false);
    if (this.element.dataset.pollMs) this.scheduleRefresh(this.element.dataset.pollMs);
  }

  /** A stale region shows the response to earlier input, so clicks on its buttons and links are ignored. */
  setStale(isStale) {
    for (const element of [this.element, ...this.slots]) element.setAttribute("aria-busy", isStale);
  }

  /** Replace the content of the region and of its slots, and restore the focus by element id. */
  render(html) {
    if (html === this.renderedHtml) return;
    const focusedId = this.element.contains(document.activeElement) && document.activeElement.id;
    this.renderedHtml = this.element.innerHTML = html;
    for (const slot of this.slots) {
      slot.replaceChildren(this.element.querySelector(`[data-slot="${slot.id}"]`)?.content ?? "");
    }
    if (focusedId) document.getElementById(focusedId)?.focus();
    if (this.form) markInvalidFields(this.form);
  }
}

/** Set aria-invalid on the controls that the form's errors refer to, and expand the sections that contain them. */
function markInvalidFields(form) {
  const errors = [...form.querySelectorAll("[data-invalid-fields]")];
  const invalidNames = errors.flatMap((error) => error.dataset.invalidFields.split(" "));
  for (const control of form.querySelectorAll(".field [name]")) {
    const isInvalid = invalidNames.includes(control.name);
    control.setAttribute("aria-invalid", isInvalid);
    if (isInvalid) control.closest("details")?.setAttribute("open", "");
  }
}

export function initRegions() {
  for (const element of document.querySelectorAll("[data-url]")) new Region(element);
  document.addEventListener("click", blockStaleLinks, { capture: true });
}

export const isStale = (element) => Boolean(element.closest("[aria-busy=true]"));

function blockStaleLinks(event) {
  if (event.target.matches("a") && isStale(event.target)) event.preventDefault();
}

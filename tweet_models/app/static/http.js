// Send requests to the server, and display errors, including a lost connection.

let isNavigating = false;
// The back/forward cache would restore a page with stale results and with requests that never resolve.
addEventListener("pageshow", (event) => event.persisted && location.reload());

/** Resolve to the response's HTML, or to null if the server is unreachable. A Location header navigates instead. */
export async function post(url, body) {
  const connectionError = document.getElementById("connection-error");
  let response, text;
  try {
    response = await fetch(url, { method: "POST", body });
    text = await response.text();
  } catch {
    if (connectionError.hidden) {
      connectionError.hidden = false;
      connectionError.scrollIntoView({ block: "nearest" });
    }
    return null;
  }
  connectionError.hidden = true;
  if (response.headers.has("Location")) await navigateTo(response.headers.get("Location"));
  const isFragment = response.ok || response.headers.get("Content-Type")?.startsWith("text/html");
  return isFragment ? text : renderError(describeHttpError(response));
}

/** Open `url`, unless a navigation has begun. The promise never resolves, so the page stays busy until it unloads. */
function navigateTo(url) {
  if (!isNavigating) location.assign(url);
  isNavigating = true;
  return new Promise(() => {});
}

/** Return the HTML of an alert with `text`, like the server's error_alert macro. */
export function renderError(text) {
  const paragraph = Object.assign(document.createElement("p"), { className: "error", textContent: text });
  paragraph.setAttribute("role", "alert");
  return paragraph.outerHTML;
}

/** Insert `errorHtml` after `element`, replacing any error that is already there. */
export function showErrorAfter(element, errorHtml) {
  removeErrorAfter(element);
  element.insertAdjacentHTML("afterend", errorHtml);
  element.nextElementSibling.scrollIntoView({ block: "nearest" });
}

export function removeErrorAfter(element) {
  if (element.nextElementSibling?.matches(".error")) element.nextElementSibling.remove();
}

function describeHttpError(response) {
  if (response.status === 413) return "The upload exceeds the size limit of this page. Choose a smaller file.";
  return `The request failed (${response.status} ${response.statusText}). Reload the page, and try again.`;
}

/** @file HTTP requests to the server, with timeouts and retries. */
import { getElement } from "./dom.js";
import { encodeQuery } from "./query.js";

const DEFAULT_TIMEOUT_MS = 60000;
const RETRY_DELAY_MS = 700;

/**
 * @typedef {object} PanelRequest
 * @property {import("./query.js").Query} query
 * @property {string} version The signal's `version` in the heartbeat, which changes with the store.
 * @property {string} [day] The displayed day. It is not sent, only passed to `renderPanel`.
 */

/**
 * @param {number} delayMs
 * @returns {Promise<void>}
 */
export const sleep = (delayMs) => new Promise((resolve) => setTimeout(resolve, delayMs));

/**
 * GET a JSON document. Never rejects.
 * @param {string} url
 * @param {number} [timeoutMs]
 * @returns {Promise<{body?: object, status?: number}>} The parsed `body`, or on failure the HTTP
 *   `status`, which is 0 after a network error or a timeout.
 */
export async function fetchJson(url, timeoutMs = DEFAULT_TIMEOUT_MS) {
  try {
    const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(timeoutMs) });
    return response.ok ? { body: await response.json() } : { status: response.status };
  } catch {
    return { status: 0 };
  }
}

/**
 * Create the function that brings one panel up to date. It has one request in flight at a time, so
 * responses are rendered in order, and it retries after a failure or a partial response.
 * @param {string} panelName The name in the route `panels/<name>`.
 * @param {string[]} sectionIds Elements that are dimmed (`aria-busy`) until they show the requested query.
 * @param {() => PanelRequest | null} getRequest What the panel should show now, or a falsy value for nothing.
 * @param {(body: object, request: PanelRequest) => Promise<void>} renderPanel
 * @param {number} [debounceMs] How long a different window must stay selected before it is requested.
 * @returns {() => Promise<void>}
 */
export function createPanelLoader(panelName, sectionIds, getRequest, renderPanel, debounceMs = 0) {
  let isLoading = false;
  let rendered = { queryString: null, version: null };

  /** Update `aria-busy`, and return the request to send, or a falsy value if the panel is up to date. */
  function checkPendingRequest() {
    const request = getRequest();
    const hasQueryChanged = Boolean(request) && encodeQuery(request.query) !== rendered.queryString;
    for (const id of sectionIds) getElement(id).setAttribute("aria-busy", hasQueryChanged || rendered.hasFailed === true);
    return request && (hasQueryChanged || request.version !== rendered.version) && request;
  }

  return async function refreshPanel() {
    if (!checkPendingRequest() || isLoading) return;
    isLoading = true;
    try {
      for (let request; (request = checkPendingRequest()); ) {
        if (debounceMs && rendered.end && rendered.end !== request.query.end) {
          await sleep(debounceMs);
          if (getRequest().query.end !== request.query.end) continue;
        }
        const { body } = await fetchJson(`panels/${panelName}?${encodeQuery({ ...request.query, version: request.version })}`);
        if (body) await renderPanel(body, request);
        const isComplete = body && !body.partial && !body.error;
        const received = body && { queryString: encodeQuery(request.query), end: request.query.end };
        rendered = { ...rendered, ...received, version: isComplete ? request.version : null, hasFailed: !body };
        if (checkPendingRequest() && !isComplete) await sleep(RETRY_DELAY_MS);
      }
    } finally {
      isLoading = false;
    }
  };
}

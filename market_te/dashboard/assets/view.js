/**
 * @file The entry module, and the only owner of the view's state.
 *
 * `requestedQuery` is what the user has selected. `displayed` holds the window panel on the screen
 * and the query that produced it. The URL, the header, the download link and the side panels all
 * follow `displayed`. Only the controls follow `requestedQuery`, and the panels are dimmed while the
 * two differ.
 */
import { createElement, getElement, renderChildren, setText } from "./dom.js";
import { renderHeader } from "./header.js";
import { getVisibleRanges, renderFigure } from "./plots.js";
import {
  DETAIL_PARAMETERS,
  MATRIX_PARAMETERS,
  OPTIONS,
  WINDOW_PARAMETERS,
  encodeQuery,
  isSameWindowQuery,
  parseUrlQuery,
  pickKeys,
} from "./query.js";
import { createPanelLoader, fetchJson, sleep } from "./requests.js";
import { renderTable } from "./table.js";
import { renderTiles } from "./tiles.js";
import { initTimeline, renderTimeline } from "./timeline.js";

const HEARTBEAT_INTERVAL_MS = 500; // it adds to the delay of a shock's alert
const HEARTBEAT_TIMEOUT_MS = 10000;
const HEADER_INTERVAL_MS = 500;
const PLAYBACK_INTERVAL_MS = 500;
const SIDE_PANEL_DEBOUNCE_MS = 250; // the side panels do not reload while the user scrubs

/** @type {import("./header.js").Connection} */
const connection = { heartbeat: null, receivedAtMs: Date.now(), isUnauthorized: false };
let requestedQuery = parseUrlQuery();
/** @type {{windowPanel: object, query: import("./query.js").Query} | null} */
let displayed = null;
let isPlaying = false;
let errorMessage = "";
let needsHistoryEntry = false; // whether the user has changed the view since the URL was last written

/** Return the heartbeat's entry for the signal `name`, or else for its first signal. */
const findSignal = (name) => connection.heartbeat?.signals.find((signal) => signal.name === name) ?? connection.heartbeat?.signals[0];
/** Return the requested value of the parameter `key`, or else its default. */
const getSelectedOption = (key) => requestedQuery[key] ?? (key === "level" ? displayed?.windowPanel.level : OPTIONS[key]?.[0]);
/** Whether `query` names a window or a day instead of following the latest window. */
const isPinned = (query) => Boolean(query.end || query.day);

/** Merge `changes` into the requested query without adding a browser history entry. */
function updateQuery(changes) {
  requestedQuery = { ...requestedQuery, ...changes };
  renderPage();
}

/** Merge `changes` into the requested query as a step that the browser's Back button undoes. */
function pushQuery(changes) {
  needsHistoryEntry = true;
  updateQuery(changes);
}

/** Stop playback and request the window that ends at `endMs`. */
function selectWindow(endMs) {
  needsHistoryEntry ||= !requestedQuery.end; // a drag is one history entry, however many windows it passes
  isPlaying = false;
  updateQuery({ end: endMs, day: null });
}

const showTicker = (ticker) => pushQuery({ panel: "ticker", ticker });
const showSectors = (...sectors) => pushQuery({ only: [...new Set(sectors)].join(", "), level: null });
const showPair = (source, target) => pushQuery({ panel: "pair", source, target });
const getMatrixClickHandlers = () =>
  displayed.windowPanel.level === "sectors"
    ? { onCellClick: showSectors, onLabelClick: showSectors }
    : { onCellClick: showPair, onLabelClick: showTicker };

/** Return the window panel's request, or a falsy value while the signal has no window. */
function getWindowRequest() {
  const signal = findSignal(requestedQuery.signal);
  return signal?.latest && { query: pickKeys(requestedQuery, WINDOW_PARAMETERS), version: signal.version };
}

/** Return a side panel's request: the displayed window, with `displayedKeys` as displayed and `requestedKeys` as requested. */
function getSidePanelRequest(displayedKeys, requestedKeys = []) {
  if (!displayed) return null;
  const { windowPanel, query } = displayed;
  return {
    query: { ...pickKeys(query, displayedKeys), ...pickKeys(windowPanel, ["signal", "end"]), ...pickKeys(requestedQuery, requestedKeys) },
    version: findSignal(windowPanel.signal)?.version,
    day: windowPanel.timeline.day,
  };
}

const getDetailRequest = () => getSidePanelRequest(["theme", ...MATRIX_PARAMETERS], DETAIL_PARAMETERS);
const getChartsRequest = () => getSidePanelRequest(["theme"]);

async function renderWindowPanel(windowPanel, { query }) {
  errorMessage = windowPanel.error ?? "";
  if (errorMessage) return renderPage();
  displayed = { windowPanel, query };
  setText("caption", windowPanel.caption);
  setText("notes", windowPanel.notes);
  renderTiles(windowPanel.tiles);
  renderTable(windowPanel.table, showTicker);
  const createOption = (value) => createElement("option", null, { value });
  renderChildren("ticker-options", windowPanel.tickers, createOption);
  renderChildren("filter-options", [...windowPanel.sectors, ...windowPanel.tickers], createOption);
  const zoomKey = [windowPanel.signal, windowPanel.timeline.day];
  const matrixRendered = renderFigure("matrix", windowPanel.matrix, zoomKey, { ...getMatrixClickHandlers(), onZoom: renderPage });
  // A ticker order that depends on the data stays fixed at the window where it was selected.
  const needsAnchor = isSameWindowQuery(query, requestedQuery) && getSelectedOption("order") !== "sector" && !requestedQuery.anchor;
  updateQuery(needsAnchor ? { anchor: windowPanel.end } : {});
  await matrixRendered;
  renderPage();
}

async function renderDetailPanel({ title, figure, error }, { query, day }) {
  setText("detail-title", error ?? title);
  const zoomKey = [day, pickKeys(query, ["signal", "order", "only", ...DETAIL_PARAMETERS])];
  await renderFigure("detail", figure, zoomKey, query.panel === "day" ? getMatrixClickHandlers() : { onLabelClick: showTicker });
}

async function renderChartsPanel(figures, { query, day }) {
  for (const id of ["history", "connectedness"]) await renderFigure(id, figures[id], [query.signal, day]);
}

const panelLoaders = [
  createPanelLoader("window", ["window-panel", "tiles", "table-panel"], getWindowRequest, renderWindowPanel),
  createPanelLoader("close-up", ["detail-panel"], getDetailRequest, renderDetailPanel, SIDE_PANEL_DEBOUNCE_MS),
  createPanelLoader("charts", ["charts-panel"], getChartsRequest, renderChartsPanel, SIDE_PANEL_DEBOUNCE_MS),
];

function renderControls() {
  const signalNames = connection.heartbeat?.signals.map(({ name }) => name) ?? [];
  renderChildren("signal", signalNames, (value) => createElement("button", value, { name: "signal", value }));
  for (const button of document.querySelectorAll(".button-group button")) {
    const selectedValue = button.name === "signal" ? findSignal(requestedQuery.signal).name : getSelectedOption(button.name);
    button.ariaPressed = String(button.value === selectedValue);
  }
  getElement("arrows").hidden = getSelectedOption("panel") !== "network";
  getElement("level").hidden = !displayed?.windowPanel.sectors.length;
  getElement("follow").ariaPressed = String(!isPinned(requestedQuery));
  setText("play", isPlaying || !isPinned(requestedQuery) ? "Pause" : "Play");
  const filterInput = getElement("ticker-filter");
  if (document.activeElement !== filterInput) filterInput.value = requestedQuery.only ?? "";
}

/** Make the timeline, the download link and the URL describe the displayed window. */
function syncWithDisplayedWindow() {
  const { windowPanel, query } = displayed;
  const isUpToDate = isSameWindowQuery(query, requestedQuery);
  renderTimeline(windowPanel.timeline, isUpToDate ? windowPanel.end : (requestedQuery.end ?? windowPanel.end));
  const resolvedQuery = { ...query, signal: windowPanel.signal, end: windowPanel.end, day: null };
  const visibleRanges = getElement("matrix").layout ? getVisibleRanges("matrix") : {};
  const downloadQuery = { ...pickKeys(resolvedQuery, ["signal", "end", ...MATRIX_PARAMETERS]), ...visibleRanges };
  getElement("download").href = `matrix.csv?${encodeQuery(downloadQuery)}`;
  if (!isUpToDate && !isPlaying) return;
  const urlQuery = { ...resolvedQuery, end: isPinned(query) && windowPanel.end, ...pickKeys(requestedQuery, DETAIL_PARAMETERS) };
  const url = `?${encodeQuery(urlQuery)}`;
  if (url !== location.search) history[needsHistoryEntry ? "pushState" : "replaceState"](null, "", url);
  needsHistoryEntry = false;
}

function updateHeader() {
  const requestedSignal = findSignal(requestedQuery.signal);
  const signal = displayed && requestedSignal?.latest ? findSignal(displayed.windowPanel.signal) : requestedSignal;
  const playbackState = isPlaying ? "playing" : displayed && isPinned(displayed.query) ? "paused" : "following";
  renderHeader(connection, signal, displayed?.windowPanel, playbackState, errorMessage);
}

/** Render everything that depends on the state, and reload the panels that are out of date. */
function renderPage() {
  document.body.dataset.theme = displayed?.query.theme ?? getSelectedOption("theme");
  renderControls();
  updateHeader();
  if (displayed) syncWithDisplayedWindow();
  panelLoaders.forEach((refreshPanel) => refreshPanel());
}

/** Request the next window once the current one is displayed, so playback never outpaces the network. */
function advancePlayback() {
  if (!isPlaying || !isSameWindowQuery(displayed.query, requestedQuery)) return;
  const { end: currentEnd, timeline } = displayed.windowPanel;
  const nextEnd = timeline.ends.find((end) => end > currentEnd);
  isPlaying = Boolean(nextEnd);
  updateQuery({ end: nextEnd ?? currentEnd, day: null });
}

function toggleTheme() {
  pushQuery({ theme: getSelectedOption("theme") === "dark" ? "light" : "dark" });
}

function followLatestWindow() {
  isPlaying = false;
  pushQuery({ end: null, day: null });
}

/** Pause on the displayed window, or start playback. From the day's last window, playback restarts at its first. */
function togglePlayback() {
  const { end, timeline } = displayed.windowPanel;
  isPlaying = !isPlaying && isPinned(requestedQuery);
  if (!isPlaying) pushQuery({ end, day: null });
  else updateQuery(requestedQuery.end === timeline.ends.at(-1) ? { end: timeline.ends[0] } : {});
}

/** Click handlers by button id. */
const BUTTON_HANDLERS = { theme: toggleTheme, follow: followLatestWindow, play: togglePlayback };

/** Add a search box with the suggestion list `listId`. `onChange` receives its trimmed text. */
function addSearchInput(id, listId, placeholder, onChange) {
  const input = createElement("input", null, { id, type: "search", placeholder, ariaLabel: placeholder });
  input.setAttribute("list", listId);
  input.onchange = () => onChange(input.value.trim());
  getElement("search-inputs").append(input, createElement("datalist", null, { id: listId }));
}

async function pollHeartbeat() {
  for (;;) {
    const intervalElapsed = sleep(HEARTBEAT_INTERVAL_MS);
    const { body, status } = await fetchJson("heartbeat", HEARTBEAT_TIMEOUT_MS);
    connection.isUnauthorized = status === 401;
    if (body) Object.assign(connection, { heartbeat: body, receivedAtMs: Date.now() });
    setTimeout(renderPage); // in its own task, so that a rendering error cannot end this loop
    await intervalElapsed;
  }
}

addSearchInput("ticker-search", "ticker-options", "Find a ticker", (ticker) => ticker && showTicker(ticker));
addSearchInput("ticker-filter", "filter-options", "Only these sectors or tickers", (only) => pushQuery({ only }));
initTimeline(selectWindow);
document.addEventListener("click", ({ target }) => {
  BUTTON_HANDLERS[target.id]?.();
  if (!target.matches(".button-group button")) return;
  pushQuery({ [target.name]: target.value, ...(["signal", "order"].includes(target.name) && { anchor: null }) });
});
addEventListener("popstate", () => {
  [requestedQuery, isPlaying, needsHistoryEntry] = [parseUrlQuery(), false, false];
  renderPage();
});
setInterval(updateHeader, HEADER_INTERVAL_MS);
setInterval(advancePlayback, PLAYBACK_INTERVAL_MS);
pollHeartbeat();

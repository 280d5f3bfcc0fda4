/** @file Plotly integration: rendering, resizing, zoom persistence and click events. */
import { getElement } from "./dom.js";

const PLOTLY_CONFIG = { showSendToCloud: false, displayModeBar: false, showTips: false };
const HEATMAP_MARGINS_PX = { horizontal: 165, vertical: 110 };
// Above this many tickers the axes label only some of them: MAX_LABELLED_TICKERS in figures/layout.py.
const MAX_LABELLED_TICKERS = 96;
const resizeObserver = new ResizeObserver((entries) => entries.forEach(({ target }) => target.data && resizeGraph(target)));

/** Decode the HTML entities in a Plotly label. */
const unescapeLabel = (label) => new DOMParser().parseFromString(label, "text/html").body.textContent;
const getGraphSize = (graph) => ({ width: graph.clientWidth, height: graph.clientHeight });
const resizeGraph = (graph) =>
  graph.clientHeight && Plotly.relayout(graph, { ...getGraphSize(graph), ...computeTickFontSizes(graph, graph.data) });

/** Return the layout update with the largest tick fonts that fit a label on each heatmap row and column. */
function computeTickFontSizes(graph, [{ type, x: labels }]) {
  if (type !== "heatmap") return {};
  const computeFontSize = (lengthPx) =>
    labels.length > MAX_LABELLED_TICKERS ? 8 : Math.min(Math.max((1.1 * lengthPx) / labels.length, 6), 12);
  return {
    "xaxis.tickfont.size": computeFontSize(graph.clientWidth - HEATMAP_MARGINS_PX.horizontal),
    "yaxis.tickfont.size": computeFontSize(graph.clientHeight - HEATMAP_MARGINS_PX.vertical),
  };
}

/**
 * Render a Plotly figure, or clear the graph if there is none.
 * @param {string} id The graph's element.
 * @param {{data: object[], layout: object} | undefined} figure
 * @param {unknown} zoomKey JSON-serializable. The zoom persists until this or a heatmap's labels change.
 * @param {object} [handlers]
 * @param {(source: string, target: string) => void} [handlers.onCellClick] For a heatmap cell.
 * @param {(name: string) => void} [handlers.onLabelClick] For a heatmap tick label or a network node.
 * @param {() => void} [handlers.onZoom]
 */
export async function renderFigure(id, figure, zoomKey, handlers = {}) {
  const graph = getElement(id);
  if (!figure) return Plotly.purge(graph);
  const { data, layout } = figure;
  const isHeatmap = data[0].type === "heatmap";
  if (isHeatmap) [layout.xaxis.tickfont.size, layout.yaxis.tickfont.size] = Object.values(computeTickFontSizes(graph, data));
  const uirevision = JSON.stringify([zoomKey, isHeatmap && data[0].x]);
  await Plotly.react(graph, data, { ...layout, ...getGraphSize(graph), uirevision }, PLOTLY_CONFIG);
  resizeObserver.observe(graph);
  graph.removeAllListeners("plotly_click");
  graph.removeAllListeners("plotly_relayout");
  graph.on("plotly_relayout", () => handlers.onZoom?.());
  graph.on("plotly_click", ({ points: [point] }) => {
    if (isHeatmap) handlers.onCellClick?.(unescapeLabel(point.y), unescapeLabel(point.x));
    else if (typeof point.customdata === "string") handlers.onLabelClick?.(point.customdata);
  });
  graph.onclick = ({ target }) => {
    if (!isHeatmap || !target.matches(".xtick text, .ytick text")) return;
    const aliases = Object.entries(layout.xaxis.labelalias);
    const [name] = aliases.find(([, alias]) => unescapeLabel(alias) === target.textContent);
    handlers.onLabelClick?.(unescapeLabel(name));
  };
}

/**
 * Get the index ranges of a heatmap that the current zoom shows.
 * @param {string} id The graph's element.
 * @returns {{rows: string, columns: string}} Each as "start-stop", with `stop` exclusive.
 */
export function getVisibleRanges(id) {
  const { layout, data } = getElement(id);
  const formatIndexRange = ({ range }) => {
    const [low, high] = range.toSorted((first, second) => first - second);
    // Cell boundaries are at half-integers. The 1e-6 excludes a cell that only touches the range.
    return `${Math.max(Math.round(low + 1e-6), 0)}-${Math.min(Math.round(high - 1e-6) + 1, data[0].x.length)}`;
  };
  return { rows: formatIndexRange(layout.yaxis), columns: formatIndexRange(layout.xaxis) };
}

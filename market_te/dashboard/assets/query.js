/** @file The query parameters that define a view. `ViewQuery` in view_query.py documents them. */

/** @typedef {Record<string, string | number | null | undefined>} Query */

export const MATRIX_PARAMETERS = ["metric", "pairs", "order", "anchor", "level", "only"];
export const WINDOW_PARAMETERS = ["signal", "end", "day", "table", "theme", ...MATRIX_PARAMETERS];
export const DETAIL_PARAMETERS = ["panel", "arrows", "source", "target", "ticker"];

/** The valid values of each enumerated parameter, read from the buttons. The first is the default. */
export const OPTIONS = { theme: ["dark", "light"] };
for (const { name, value } of document.querySelectorAll(".button-group button")) (OPTIONS[name] ??= []).push(value);

/**
 * Encode `query` as a query string, omitting the parameters that are not set.
 * @param {Query} query
 * @returns {string}
 */
export const encodeQuery = (query) => String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));

/**
 * Copy the properties of `object` that `keys` names, in the order of `keys`.
 * @param {object} object
 * @param {string[]} keys
 * @returns {Query}
 */
export const pickKeys = (object, keys) => Object.fromEntries(keys.map((key) => [key, object[key]]));

/**
 * Whether two queries request the same window panel. They may differ in the detail panel.
 * @param {Query} first
 * @param {Query} second
 * @returns {boolean}
 */
export const isSameWindowQuery = (first, second) =>
  encodeQuery(pickKeys(first, WINDOW_PARAMETERS)) === encodeQuery(pickKeys(second, WINDOW_PARAMETERS));

/**
 * Parse the page's URL, dropping unknown parameters and invalid values.
 * @returns {Query}
 */
export function parseUrlQuery() {
  const parameters = Object.fromEntries(new URLSearchParams(location.search));
  const query = pickKeys(parameters, [...WINDOW_PARAMETERS, ...DETAIL_PARAMETERS]);
  for (const [key, values] of Object.entries(OPTIONS)) query[key] = values.find((value) => value === query[key]?.toLowerCase());
  for (const key of ["end", "anchor"]) query[key] = Math.round(Number(query[key])) || null;
  return query;
}

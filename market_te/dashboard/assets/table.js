/** @file The sortable table of tickers. */
import { createElement, getElement } from "./dom.js";

/** The sort column and direction of each kind of table, keyed by its first numeric column's heading. */
const sortStates = {};

/** Format a number, a [count, total] pair or a missing value. */
function formatCell(value, decimalCount) {
  if (value === null) return "–";
  return Array.isArray(value) ? value.join("/") : value.toFixed(decimalCount);
}

/** Compare two values in `direction` (1 ascending, -1 descending), with nulls last in both. */
function compareValues(first, second, direction) {
  if (first === null || second === null) return (first === null) - (second === null);
  return direction * ((first > second) - (first < second));
}

/**
 * Render the table, keeping its sort order and keyboard focus.
 * @param {{columns: Array[], rows: Array[], sort: number}} table See `build_ticker_table` in ticker_table.py.
 * @param {(ticker: string) => void} onTickerClick
 */
export function renderTable(table, onTickerClick) {
  const { columns, rows } = table;
  const sortState = (sortStates[columns[1][0]] ??= { columnIndex: table.sort, direction: -1 });
  const headerCells = columns.map(([heading, title], columnIndex) => {
    const isSortColumn = columnIndex === sortState.columnIndex;
    const onclick = () => {
      const initialDirection = columnIndex ? -1 : 1; // numbers descending, ticker names ascending
      Object.assign(sortState, { columnIndex, direction: isSortColumn ? -sortState.direction : initialDirection });
      renderTable(table, onTickerClick);
    };
    const ariaSort = !isSortColumn ? null : sortState.direction > 0 ? "ascending" : "descending";
    return createElement("th", createElement("button", heading, { title, onclick, value: `by ${heading}` }), { ariaSort });
  });
  const getSortKey = (row) => [row[sortState.columnIndex]].flat()[0];
  const sortedRows = rows.toSorted((first, second) => compareValues(getSortKey(first), getSortKey(second), sortState.direction));
  const bodyRows = sortedRows.map(([ticker, ...values]) => {
    const valueCells = values.map((value, index) => createElement("td", formatCell(value, columns[index + 1][2])));
    const tickerCell = createElement("td", createElement("button", ticker, { value: ticker, title: ticker }));
    return createElement("tr", [tickerCell, ...valueCells], { onclick: () => onTickerClick(ticker) });
  });
  const container = getElement("ranking");
  const focusedValue = container.contains(document.activeElement) && document.activeElement.value;
  const tableElement = createElement("table", [createElement("thead", createElement("tr", headerCells)), createElement("tbody", bodyRows)]);
  container.replaceChildren(rows.length ? tableElement : createElement("p", "None is stored for this window."));
  [...tableElement.querySelectorAll("button")].find(({ value }) => value === focusedValue)?.focus({ preventScroll: true });
}

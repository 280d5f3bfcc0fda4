/** @file The summary tiles above the matrix. */
import { createElement, renderChildren } from "./dom.js";

/**
 * Render one tile per entry of `tiles`.
 * @param {Array<[label: string, value: string, note: string]>} tiles
 */
export function renderTiles(tiles) {
  renderChildren("tiles", tiles, ([label, value, note]) => {
    const children = [createElement("p", label), createElement("b", value), createElement("p", note)];
    return createElement("div", children, { title: `${value}: ${note}` });
  });
}

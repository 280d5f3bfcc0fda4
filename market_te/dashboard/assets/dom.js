/** @file DOM helpers. All content is inserted as text, never as markup. */

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
export const getElement = (id) => document.getElementById(id);

/**
 * Create a detached element.
 * @param {string} tagName
 * @param {string | Node | Array<string | Node> | null} [children]
 * @param {object} [properties] DOM properties to assign, such as `title` or `onclick`.
 * @returns {HTMLElement}
 */
export function createElement(tagName, children, properties) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...[children ?? []].flat());
  return element;
}

/**
 * Set an element's text if it differs, and its `className` if one is given.
 * @param {string} id
 * @param {string} text
 * @param {string} [className]
 */
export function setText(id, text, className) {
  const element = getElement(id);
  if (element.textContent !== text) element.textContent = text;
  if (className !== undefined) element.className = className;
}

/**
 * Replace an element's children with one child per item. While `items` are unchanged the DOM is not
 * touched, so the element keeps its focus and its open drop-down list.
 * @template Item
 * @param {string} id
 * @param {Item[]} items JSON-serializable.
 * @param {(item: Item) => Node} createChild
 */
export function renderChildren(id, items, createChild) {
  const element = getElement(id);
  const key = JSON.stringify(items);
  if (element.renderedKey !== key) element.replaceChildren(...items.map(createChild));
  element.renderedKey = key;
}

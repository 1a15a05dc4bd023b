/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** @type {(label: string, onclick: () => void) => HTMLButtonElement} */
export const button = (label, onclick) => element("button", { type: "button", onclick }, label);

/** Call it before a part of the page goes, so that the focus does not go with it. @param {Element | undefined} part */
export function moveFocusFrom(part) {
  if (part?.contains(document.activeElement)) byId("message").focus({ preventScroll: true });
}

// A double click on a button is one action, whatever the first click puts under the pointer.
let onButton = false;
for (const type of /** @type {const} */ (["mousedown", "click"])) {
  addEventListener(type, (event) => {
    if (event.detail < 2) onButton = event.target instanceof HTMLButtonElement;
    else if (onButton) (event.preventDefault(), event.stopPropagation());
  }, true);
}

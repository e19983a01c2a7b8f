// DOM utilities. Users' text is only ever inserted as text.

/**
 * The result is untyped, as the selector does not determine the element's class.
 * @param {string} selector
 * @param {ParentNode} root
 * @returns {any}
 */
export const findElement = (selector, root = document) => root.querySelector(selector);

/**
 * @param {string} selector
 * @param {ParentNode} root
 * @returns {any[]}
 */
export const findElements = (selector, root = document) => [...root.querySelectorAll(selector)];

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/**
 * Keep one child for each entry. Children are reused, which preserves focus and loaded images.
 * @template Entry
 * @param {Element} parent
 * @param {Entry[]} entries
 * @param {() => Element} createChild
 * @param {(child: any, entry: Entry, index: number) => void} updateChild
 */
export function setChildren(parent, entries, createChild, updateChild) {
  while (parent.children.length > entries.length) parent.lastElementChild.remove();
  entries.forEach((entry, index) => updateChild(parent.children[index] ?? parent.appendChild(createChild()), entry, index));
}

export function downloadFile(url, name) {
  createElement("a", { href: url, download: name }).click();
}

/** `callback` also runs when the same files are picked again. */
export function onFilesPicked(input, callback) {
  input.onchange = () => {
    const files = [...input.files];
    input.value = "";
    if (files.length) callback(files);
  };
}

/** Values that persist across a reload of this browser tab. */
export const sessionStore = {
  get: (key, defaultValue) => JSON.parse(sessionStorage.getItem(`icdt-${key}`)) ?? defaultValue,
  set: (key, value) => sessionStorage.setItem(`icdt-${key}`, JSON.stringify(value)),
};

export const createId = () => crypto.getRandomValues(new Uint32Array(3)).join("-");
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

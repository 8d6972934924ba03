// Builds elements and updates them in place. A string only ever becomes a text node.

/** What `h` sets as properties, and `patch` hands on. */
const PROPERTIES = ['onclick', 'oninput', 'onchange', 'onsubmit', 'chart'];

const isPresent = (value) => value != null && value !== false;

/** `h('a.button.small', { href }, 'text', child)`. The attributes may be left out. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split('.');
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(' ');
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (!isPresent(value)) continue;
    if (PROPERTIES.includes(key)) element[key] = value;
    // The content security policy refuses the style attribute, but allows setting styles from script.
    else if (key === 'style') element.style.cssText = value;
    else element.setAttribute(key, value);
  }
  element.append(...children.flat(Infinity).filter(isPresent));
  return element;
}

/** Makes `parent` hold `nodes`, reusing what it has: focus, selection and scrolling survive. */
export function patch(parent, nodes) {
  const olds = [...parent.childNodes];
  nodes.forEach((node, place) => {
    const old = olds[place];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName || keyOf(old) !== keyOf(node)) old.replaceWith(node);
    else if (old.nodeType === Node.ELEMENT_NODE) patchElement(old, node);
    else if (old.data !== node.data) old.data = node.data;
  });
  olds.slice(nodes.length).forEach((old) => old.remove());
}

const keyOf = (node) => node.dataset?.key;

function patchElement(old, element) {
  for (const name of old.getAttributeNames()) {
    if (!element.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of element.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === 'style') old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of PROPERTIES) {
    if (old[name] !== element[name]) old[name] = element[name];
  }
  // A chart draws its own children.
  if (!element.chart) patch(old, [...element.childNodes]);
}

/*
 * The content security policy forbids the style elements and attributes that xterm.js writes. The
 * elements that it gets here pass the same rules to the CSS object model, which the policy allows.
 * Its own option for this, documentOverride, does not reach them all.
 */
const create = document.createElement.bind(document);

function createStyle(): HTMLElement {
  const element = create("template");
  const sheet = new CSSStyleSheet();

  document.adoptedStyleSheets = [...document.adoptedStyleSheets, sheet];
  element.remove = () => {
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter((other) => other !== sheet);
  };
  return Object.defineProperty(element, "textContent", {
    set: (css: string) => sheet.replaceSync(css),
  });
}

function setAttribute(this: HTMLElement, name: string, value: string): void {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
}

document.createElement = (tag: string): HTMLElement => {
  if (tag === "style") return createStyle();
  return tag === "span" ? Object.assign(create(tag), { setAttribute }) : create(tag);
};

export {};

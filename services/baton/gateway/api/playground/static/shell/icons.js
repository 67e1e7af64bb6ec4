// Line icons on a grid of 24. They are decoration: each control has its name in text.

const SVG = "http://www.w3.org/2000/svg";
const PATHS = {
  attach: "M16 7v9a4 4 0 0 1-8 0V6.5a2.75 2.75 0 0 1 5.5 0V15a1.4 1.4 0 0 1-2.8 0V8",
  check: "M5 12.5l4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6L6 18",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  down: "M12 5v14M6 13l6 6 6-6",
  edit: "M4 20l1-4.5L16 4.5l3.5 3.5-11 11zM13.5 7l3.5 3.5",
  file: "M6 3h8l4 4v14H6zM13.5 3v4.5H18M9 13h6M9 17h4",
  image: "M4 5h16v14H4zM4 16l5-5 5 5 2.5-2.5L20 17M15.5 9h.1",
  key: "M11 12a3.75 3.75 0 1 1-7.5 0 3.75 3.75 0 0 1 7.5 0h10v3.5M17 12v2.5",
  more: "M5 12h.6v.6H5zM11.7 12h.6v.6h-.6zM18.4 12h.6v.6h-.6z",
  next: "M10 6l6 6-6 6",
  plus: "M12 5v14M5 12h14",
  previous: "M14 6l-6 6 6 6",
  receipt: "M6 3h12v18l-3-2-3 2-3-2-3 2zM9.2 10.5l2 2 3.6-4",
  retry: "M19.5 13a7.5 7.5 0 1 1-2-6.2L20 9.5M20 4.5v5h-5",
  send: "M12 19V5M6 11l6-6 6 6",
  server: "M3 12h4l3-7 4 14 3-7h4",
  settings: "M4 7h9M17 7h3M15 4.5v5M4 17h3M11 17h9M9 14.5v5",
  sidebar: "M3.5 5h17v14h-17zM9.5 5v14",
  stop: "M7 7h10v10H7z",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS(SVG, tag));
  path.setAttribute("d", PATHS[name]);
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("class", `icon ${name}-icon`);
  svg.ariaHidden = "true";
  svg.append(path);
  return svg;
}

export function iconButton(name, label, onClick) {
  const button = Object.assign(document.createElement("button"), { type: "button", className: "quiet square" });
  button.ariaLabel = button.title = label;
  button.append(icon(name));
  button.addEventListener("click", onClick);
  return button;
}

/** Gives each element with a `data-icon` its icon, and one with no text its name as a tooltip. */
export function drawIcons() {
  for (const element of document.querySelectorAll("[data-icon]")) {
    element.prepend(icon(element.dataset.icon));
    element.title ||= element.ariaLabel ?? "";
  }
}

// An image in the page: small, as a button that shows it large.

import { isLost, showIn } from "../chat/image_file.js";
import { $, el, write } from "../dom.js";
import { icon } from "../shell/icons.js";

export function thumbnail(image) {
  const missing = () => el("span.lost", icon("image"), `${image.name} cannot be shown`);
  if (isLost(image)) return missing();
  const picture = pictureOf(image);
  const button = Object.assign(el("button.picture", picture), { type: "button", title: image.name });
  button.ariaLabel = `View ${image.name}`;
  button.addEventListener("click", () => view(image));
  showIn(picture, image.blob).then((isShown) => isShown || button.replaceWith(missing()));
  return button;
}

/** One that could be dragged would be dropped on the page as a new file. */
const pictureOf = ({ name }) => Object.assign(el("img"), { alt: name, decoding: "async", draggable: false });

function view(image) {
  const [dialog, picture] = [$("image-dialog"), pictureOf(image)];
  showIn(picture, image.blob);
  write($("image-title"), image.name);
  dialog.append(picture);
  dialog.onclick = ({ target }) => target.closest("h2") || dialog.close();
  dialog.addEventListener("close", () => picture.remove(), { once: true });
  dialog.showModal();
}

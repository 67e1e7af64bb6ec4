// A user's image. It is `{id, name, blob}`, and the blob has the file's own bytes: the page never draws it anew.
//
// A blob's type comes from its first bytes and is one of `KINDS`, so no file can make the browser run it as a page.

import { count } from "../format.js";
import { newId } from "./conversation.js";

// The server's limits.
export const IMAGES_MIB = 64; // of one file, and so of all that a request's body has room for
export const MEGAPIXELS = 68;
export const JPEG_MEGAPIXELS = 272;

const MIB = 2 ** 20;
const HEAD = 12; // bytes
const KINDS = {
  "image/png": /^\x89PNG\r\n\x1a\n/,
  "image/jpeg": /^\xff\xd8\xff/,
  "image/webp": /^RIFF.{4}WEBP/s,
  "image/gif": /^GIF8[79]a/,
};
const ANY_IMAGE = /\.(png|jpe?g|jfif|webp|gif|hei[cf]|avif|jxl|tiff?|bmp|ico|psd|dng)$/i;

const kindOf = (bytes) => Object.keys(KINDS).find((kind) => KINDS[kind].test(String.fromCharCode(...bytes.slice(0, HEAD))));

/** The page was closed before the store had its bytes. */
export const isLost = (image) => !(image.blob instanceof Blob);

/** Resolves to null for a file that is no image, and is not named as one. Throws an `Error` that names the file. */
export async function readImage(file) {
  const refuse = (reason) => new Error(`“${file.name}” ${reason}.`);
  const read = (part) => part.arrayBuffer().catch(() => Promise.reject(refuse("cannot be read")));
  const type = kindOf(new Uint8Array(await read(file.slice(0, HEAD))));
  if (!type && file.size && ANY_IMAGE.test(file.name)) {
    throw refuse("is not a PNG, JPEG, WebP or GIF image. Save it as one of those");
  }
  if (!type) return null;
  if (file.size > IMAGES_MIB * MIB) throw refuse(`is larger than the limit of ${IMAGES_MIB} MiB`);
  const blob = new Blob([await read(file)], { type }); // a copy, since the file may change or go
  const picture = new Image();
  if (!(await showIn(picture, blob))) throw refuse("is damaged");
  const { naturalWidth: width, naturalHeight: height } = picture;
  const limit = type === "image/jpeg" ? JPEG_MEGAPIXELS : MEGAPIXELS;
  if (width * height > limit * 1e6) {
    throw refuse(`has ${count(width)} × ${count(height)} pixels, over the limit of ${limit} megapixels`);
  }
  return { id: newId(), name: file.name, blob };
}

/** Resolves to whether it loaded. The address is given up then, or a deleted chat's images would keep their room. */
export function showIn(picture, blob) {
  const address = (picture.src = URL.createObjectURL(blob));
  return new Promise((resolve) => {
    picture.onload = picture.onerror = ({ type }) => {
      URL.revokeObjectURL(address);
      resolve(type === "load");
    };
  });
}

export const mibOf = (images) => images.reduce((sum, { blob }) => sum + (blob?.size ?? 0), 0) / MIB;

/** Resolves to null if the bytes are lost. */
export function toDataUrl(image) {
  if (isLost(image)) return Promise.resolve(null);
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onloadend = () => resolve(reader.result);
    reader.readAsDataURL(image.blob);
  });
}

/** The blob, or null if `url` does not hold an image. */
export function fromDataUrl(url) {
  let letters;
  try {
    letters = atob(url.slice(url.match(/^data:[^,]*;base64,/)[0].length));
  } catch {
    return null;
  }
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  const type = kindOf(bytes);
  return type ? new Blob([bytes], { type }) : null;
}

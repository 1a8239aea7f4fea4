// A file in a message. It is fetched with the secret, and never gets a type that could run.

import { request } from "./api.js";
import { el, icon, toast } from "./dom.js";

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

const address = async (file) => URL.createObjectURL(await (await request(`files/${file.ref}`)).blob());

export function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 2 ** 20 ? `${Math.round(bytes / 1024)} KB` : `${Number((bytes / 2 ** 20).toFixed(1))} MB`;
}

export const fileLabel = (file) => [icon("file"), el("span", {}, file.name), el("small", {}, size(file.size))];

export function fileItem(file) {
  const item = el("li", {}, el("button", { className: "file", title: "Download", onclick: () => save(file) }, ...fileLabel(file)));
  if (PICTURES.includes(file.media_type)) preview(file, item).catch(() => {}); // the button is enough
  return item;
}

async function preview(file, item) {
  const picture = el("img", { alt: file.name, src: await address(file) });
  await picture.decode().finally(() => URL.revokeObjectURL(picture.src));
  item.prepend(picture);
}

async function save(file) {
  try {
    const link = el("a", { href: await address(file), download: file.name });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60000);
  } catch (error) {
    toast(error.message);
  }
}

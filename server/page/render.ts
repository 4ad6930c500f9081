import { createHash } from 'node:crypto';
import SCRIPT from './browser/script.ts?raw';
import STYLE from './browser/style.css?raw';
import { Html, html } from './html.js';
import type { Entry, ListedPort, Listing } from './listing.js';

const hashOf = (text: string): string => `'sha256-${createHash('sha256').update(text).digest('base64')}'`;

/** Only the page's own script and style may run, and it may load nothing from elsewhere. */
export const CONTENT_SECURITY_POLICY = [
  "default-src 'none'",
  `script-src ${hashOf(SCRIPT)}`,
  `style-src ${hashOf(STYLE)}`,
  "connect-src 'self'",
  'img-src data:',
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
].join('; ');

const LOGO =
  '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32" aria-hidden="true"><rect width="32" height="32" rx="8" fill="#2456d6"/>' +
  '<path d="M7 16h5m0 0c5 0 3-6.5 9-6.5M12 16h9m-9 0c5 0 3 6.5 9 6.5" fill="none" stroke="#fff" stroke-width="2.2" stroke-linecap="round"/>' +
  '<g fill="#fff"><circle cx="23" cy="9.5" r="2.4"/><circle cx="23" cy="16" r="2.4"/><circle cx="23" cy="22.5" r="2.4"/></g></svg>';

/** One Service may have thousands. /services.json has them all. */
const MAX_ROWS = 12;
/** As many as the style has colours. */
const COLOURS = 8;

/** The script fetches this again and again, and takes over the elements `notice` and `list`. */
export function renderPage({ isCurrent, services }: Listing): string {
  const lost = `portlease can't reach the cluster, so ${services.length > 0 ? 'this list may be out of date' : 'it has nothing to show'}.`;
  const webApps = services.filter(({ urls }) => urls.length > 0);
  const others = services.filter(({ urls }) => urls.length === 0);
  return html`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>What is here · portlease</title>
<link rel="icon" href="data:image/svg+xml,${encodeURIComponent(LOGO)}">
<style>${new Html(STYLE)}</style>
</head>
<body>
<header>
<div class="brand">${new Html(LOGO)}<div><p>portlease</p><h1>What is here</h1></div></div>
<div role="search"><input id="search" type="search" placeholder="Search by name or port" aria-label="Search by name or port" autocomplete="off" autocapitalize="off" spellcheck="false"></div>
</header>
<main>
<p id="notice" role="alert">${!isCurrent && lost}</p>
<div id="list">${section('Web apps', webApps)}${section('Other services', others)}${isCurrent && services.length === 0 && EMPTY}</div>
<div id="no-match" class="empty" hidden><h2>Nothing matches</h2><p>Try a name, a namespace or a port number.</p></div>
<p id="spoken" role="status"></p>
</main>
<script>${new Html(SCRIPT)}</script>
</body>
</html>
`.text;
}

const EMPTY = html`<div class="empty"><h2>Nothing is here yet</h2><p>Each Service of type LoadBalancer appears on this page by itself.</p></div>`;

function section(title: string, entries: Entry[]): Html | false {
  return (
    entries.length > 0 &&
    html`<section><h2>${title} <span class="count">${entries.length}</span></h2><ul class="cards">${entries.map(card)}</ul></section>`
  );
}

function card(entry: Entry): Html {
  const { namespace, name, state, urls, ports } = entry;
  const [url, ...moreUrls] = urls;
  const key = `${namespace}/${name}`;
  const colour = [...name].reduce((sum, letter) => sum + letter.charCodeAt(0), 0) % COLOURS;
  const rows = [
    ...moreUrls.map((each) => html`<li><a href="${each}" data-key="${key} ${each}">${each}</a></li>`),
    ...ports.map((port) => portRow(key, port)),
  ];
  return html`
<li class="card ${state}"><div class="top">
<span class="initial colour-${colour}" aria-hidden="true" data-letter="${name.slice(0, 1)}"></span>
<div class="title"><h3>${url ? html`<a href="${url}" data-key="${key}">${name}</a>` : name}</h3>
<p>${url && html`<span class="url">${url.replace('http://', '')}</span> `}<span class="namespace">${namespace}</span></p></div>
${state !== 'up' && html`<span class="badge">${state === 'down' ? 'Down' : 'No address yet'}</span>`}</div>
${rowList(rows)}${entry.public && publicPart(key, entry.public)}</li>`;
}

function rowList(rows: Html[]): Html | false {
  const more = rows.length > MAX_ROWS && html`<li class="more">and ${rows.length - MAX_ROWS} more</li>`;
  return rows.length > 0 && html`<ul class="rows">${rows.slice(0, MAX_ROWS)}${more}</ul>`;
}

function portRow(key: string, { name, protocol, address }: ListedPort): Html {
  const label = name && name.toUpperCase() !== protocol && html`${name} `;
  return html`<li><span class="port">${label}<span class="protocol">${protocol}</span></span> <button type="button" data-copy="${address}" data-key="${key} ${address} ${protocol}" aria-label="Copy ${address}"><code>${address}</code></button></li>`;
}

function publicPart(key: string, { ports, until, isForFriends }: NonNullable<Entry['public']>): Html {
  const end = until && html` until <time datetime="${until}">${until.slice(0, 16).replace('T', ' ')} UTC</time>`;
  const who = isForFriends ? 'friends on the Internet' : 'the Internet';
  return html`<div class="public"><p>Open to ${who}${end}</p>${rowList(ports.map((port) => portRow(key, port)))}</div>`;
}

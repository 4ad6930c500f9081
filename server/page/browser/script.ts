// Runs in the browser: the search, copying an address, and keeping the page up to date. The page reads well without it.

const REFRESH_MS = 2000;
const TIMEOUT_MS = 8000;
const COPIED_MS = 1500;

const byId = (id: string, root: Document = document): HTMLElement => root.getElementById(id) as HTMLElement;
const all = (selector: string, root: ParentNode = document): HTMLElement[] => [
  ...root.querySelectorAll<HTMLElement>(selector),
];

const search = byId('search') as HTMLInputElement;
/** The list as the server last sent it, before this script changed it. */
let received = byId('list').innerHTML;

/** Hides the cards that lack one of the words, and returns how many are left. */
function filter(): number {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const card of all('.card')) {
    const text = card.textContent.toLowerCase();
    card.hidden = !words.every((word) => text.includes(word));
  }
  for (const section of all('section')) {
    const { length } = all('.card:not([hidden])', section);
    section.hidden = length === 0;
    for (const count of all('.count', section)) count.textContent = `${length}`;
  }
  const { length } = all('.card:not([hidden])');
  byId('no-match').hidden = length > 0 || all('.card').length === 0;
  return length;
}

function showLocalTimes(): void {
  for (const time of all('time')) {
    const date = new Date(time.getAttribute('datetime') ?? '');
    const isToday = date.toDateString() === new Date().toDateString();
    time.textContent = date.toLocaleString([], { dateStyle: isToday ? undefined : 'medium', timeStyle: 'short' });
  }
}

/** `navigator.clipboard` exists only under HTTPS, and this page is usually plain HTTP. */
function copy(button: HTMLElement): void {
  const address = button.dataset.copy ?? '';
  const field = Object.assign(document.createElement('textarea'), { value: address, readOnly: true, id: 'copying' });
  document.body.append(field);
  field.select();
  const isCopied = document.execCommand('copy');
  field.remove();
  button.focus();
  byId('spoken').textContent = isCopied ? `Copied ${address}` : 'This browser does not let the page copy';
  if (!isCopied) return void getSelection()?.selectAllChildren(button);
  button.classList.add('copied');
  setTimeout(() => button.classList.remove('copied'), COPIED_MS);
}

function notify(text: string): void {
  // A screen reader says it again at each change.
  if (byId('notice').textContent !== text) byId('notice').textContent = text;
}

function replaceList(list: HTMLElement): void {
  received = list.innerHTML;
  const focused = (document.activeElement as HTMLElement | null)?.dataset.key;
  byId('list').replaceWith(list);
  showLocalTimes();
  filter();
  all('[data-key]')
    .find(({ dataset }) => dataset.key === focused)
    ?.focus({ preventScroll: true });
}

async function refresh(): Promise<void> {
  const response = await fetch('/', { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const page = new DOMParser().parseFromString(await response.text(), 'text/html');
  // An error of the ingress controller, or its login, has neither.
  const [notice, list] = [byId('notice', page), byId('list', page)];
  notify(notice.textContent);
  if (list.innerHTML !== received) replaceList(list);
}

async function keepRefreshing(): Promise<void> {
  if (!document.hidden)
    await refresh().catch(() => notify("This page can't reach portlease, so the list may be out of date."));
  setTimeout(keepRefreshing, REFRESH_MS);
}

search.addEventListener('input', () => {
  byId('spoken').textContent = `${filter()} found`;
});
document.addEventListener('click', ({ target }) => {
  const button = (target as Element).closest<HTMLElement>('[data-copy]');
  if (button) copy(button);
});
showLocalTimes();
filter();
setTimeout(keepRefreshing, REFRESH_MS);

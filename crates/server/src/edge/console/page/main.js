// The token, requests, and which page is shown.

const REFRESH_MILLISECONDS = 2000;
const PAGES = {
  queues: ["Queues", queuesPage],
  queue: [null, queuePage],
  errors: ["Errors", errorsPage],
  transactions: ["Transactions", transactionsPage],
  topics: ["Topics", topicsPage],
  sequencers: ["Sequencers", sequencersPage],
  clients: ["Clients", clientsPage],
};

let update = null;
let timer = null;

async function send(path, options = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.token}`, "Content-Type": "application/json" };
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new Error("The daemon does not answer. What is shown may be out of date.");
  });
  if (response.status === 401) {
    sessionStorage.removeItem("token");
    route();
    throw new Error("That token is wrong, or the daemon has restarted and has a new one.");
  }
  const answer = await response.json().catch(() => ({ error: response.statusText }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function ask(path, values = {}) {
  return send(`${path}?${new URLSearchParams(Object.entries(values).filter(([, value]) => value))}`);
}

function order(path, request) {
  return send(path, { method: "POST", body: JSON.stringify(request) });
}

function say(id, text) {
  const line = document.getElementById(id);
  show(line, text);
  line.hidden = !text;
}

function notify(text) {
  say("notice", text);
}

function attempt(action) {
  return action().catch((error) => notify(error.message));
}

function button(label, action) {
  const click = async ({ currentTarget }) => {
    currentTarget.disabled = true;
    await attempt(action);
    currentTarget.disabled = false;
    refresh();
  };
  return h("button", { type: "button", click }, label);
}

async function refresh() {
  clearTimeout(timer);
  const own = update;
  if (!own) return;
  try {
    const status = await ask("status");
    show(document.getElementById("summary"), `${status.version} · up ${age(status.uptime_seconds)} · ${counted(status.clients, "client")}`);
    await own(status);
    say("trouble", status.disk_full && "The disk is full. New messages are refused until there is room.");
  } catch (error) {
    if (update === own || !update) say("trouble", error.message);
  }
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MILLISECONDS);
}

function loginForm() {
  const field = h("input", { type: "password", required: "", pattern: "\\s*[!-~]+\\s*", autocomplete: "off", "aria-label": "Token" });
  const submit = (event) => {
    event.preventDefault();
    sessionStorage.token = field.value.trim().replace(/.*#token=/, "");
    route();
  };
  return h("form", { class: "card login stack", submit }, h("h1", {}, "Open the console"),
    remark("On the daemon's machine, ", command("atmiq console"), " prints a link. Open it, or paste it here."),
    field, h("button", {}, "Open"));
}

function route() {
  if (location.hash.startsWith("#token=")) {
    sessionStorage.token = location.hash.slice("#token=".length);
    history.replaceState(null, "", "#/queues");
  }
  const [, asked, argument = ""] = location.hash.split("/");
  const name = Object.hasOwn(PAGES, asked) ? asked : "queues";
  const links = Object.entries(PAGES).filter(([, [title]]) => title && sessionStorage.token);
  show(document.querySelector("nav"), links.map(([page, [title]]) =>
    h("a", { href: `#/${page}`, "aria-current": page.startsWith(name) && "page" }, title)));
  // A new one, so that a late answer for the page before lands nowhere.
  const main = h("main");
  document.querySelector("main").replaceWith(main);
  notify("");
  update = null;
  if (!sessionStorage.token) return main.append(loginForm());
  update = PAGES[name][1](main, new URLSearchParams(`q=${argument}`).get("q"));
  refresh();
}

addEventListener("hashchange", route);
document.addEventListener("visibilitychange", refresh);
route();

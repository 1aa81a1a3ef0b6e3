//! The answer to each request.

use std::sync::Arc;

use ek_core::PluginError;
use ek_core::inspect::{Inspector, Status};
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Semaphore;

use super::access::Access;
use super::assets;
use crate::health::{health, readiness};
use crate::live::{Live, PERIOD, Summary, View};
use crate::recent::Recent;

type Response = hyper::Response<Full<Bytes>>;

/// The page may load only its own files, and no other page may frame it.
const POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(super) struct Site {
    access: Access,
    has_buttons: bool,
    inspector: Inspector,
    recent: Arc<Mutex<Recent>>,
    /// `None` while nobody is watching.
    live: Mutex<Option<Live>>,
    /// One button acts at a time.
    button: Arc<Semaphore>,
}

#[derive(Serialize)]
struct Overview<'a> {
    #[serde(flatten)]
    view: &'a View,
    #[serde(flatten)]
    summary: Summary<'a>,
    has_buttons: bool,
}

impl Site {
    pub(super) fn new(
        access: Access,
        has_buttons: bool,
        inspector: Inspector,
        recent: Arc<Mutex<Recent>>,
    ) -> Self {
        let button = Arc::new(Semaphore::new(1));
        Self { access, has_buttons, inspector, recent, live: Mutex::default(), button }
    }

    pub(super) async fn respond(self: &Arc<Self>, request: &Parts) -> Response {
        if let Err(why) = self.access.check(&request.headers) {
            return text(StatusCode::FORBIDDEN, why);
        }
        let path = request.uri.path().trim_start_matches('/');
        let (first, rest) =
            path.split_once('/').map_or((path, None), |(it, rest)| (it, Some(rest)));
        match (first, rest, &request.method) {
            ("health", None, _) => self.judge(health),
            ("ready", None, _) => self.judge(readiness),
            _ if !self.access.is_token(first) => text(
                StatusCode::FORBIDDEN,
                "The token is missing or wrong. Open the link that the program has logged.",
            ),
            (_, None, _) => redirect(&format!("{first}/")),
            (_, Some(path), &Method::GET | &Method::HEAD) => self.get(path),
            (_, Some(path), &Method::POST) => self.press(path).await,
            _ => not_found(),
        }
    }

    fn judge(&self, judge: fn(Status) -> Result<(), &'static str>) -> Response {
        match self.inspector.status().map(judge) {
            Some(Ok(())) => text(StatusCode::OK, "ok"),
            Some(Err(why)) => text(StatusCode::SERVICE_UNAVAILABLE, why),
            None => gone(),
        }
    }

    fn get(self: &Arc<Self>, path: &str) -> Response {
        if let Some(name) = path.strip_prefix("plugins/") {
            return self.watch(|live| live.details(name).map_or_else(not_found, |it| json(&it)));
        }
        match path {
            "snapshot.json" => self.inspector.snapshot().map_or_else(gone, |it| json(&it)),
            "view.json" => self.watch(|Live { view, .. }| {
                json(&Overview { view, summary: view.summary(), has_buttons: self.has_buttons })
            }),
            "log.json" => json(&*self.recent.lock()),
            _ => assets::find(path)
                .map_or_else(not_found, |(kind, file)| response(StatusCode::OK, kind, file)),
        }
    }

    /// Answers from what has been measured. The first such request begins the measuring.
    fn watch(self: &Arc<Self>, answer: impl FnOnce(&Live) -> Response) -> Response {
        let mut live = self.live.lock();
        let live = match &mut *live {
            Some(live) => live,
            None => match Live::begin(&self.inspector) {
                Ok(begun) => {
                    tokio::spawn(self.clone().keep_watching());
                    live.insert(begun)
                }
                Err(error) => return text(StatusCode::SERVICE_UNAVAILABLE, &error.to_string()),
            },
        };
        live.note_request();
        answer(live)
    }

    async fn keep_watching(self: Arc<Self>) {
        let mut next = Some(PERIOD);
        while let Some(pause) = next {
            tokio::time::sleep(pause).await;
            next = self.live.lock().as_mut().and_then(Live::advance);
        }
        self.stop_watching();
    }

    pub(super) fn stop_watching(&self) {
        *self.live.lock() = None;
    }

    async fn press(&self, path: &str) -> Response {
        let inspector = self.inspector.clone();
        match path.split_once('/') {
            _ if !self.has_buttons => {
                text(StatusCode::FORBIDDEN, "This console's `buttons` are switched off.")
            }
            None if path == "reload" => {
                self.act(move || {
                    inspector.reload().map(|what| format!("The file was reloaded: {what}."))
                })
                .await
            }
            Some(("revive", name)) => {
                let name = name.to_owned();
                self.act(move || inspector.revive(&name).map(|()| format!("`{name}` was revived.")))
                    .await
            }
            _ => not_found(),
        }
    }

    /// Makes a change on another thread. It goes on even if the browser leaves.
    async fn act(
        &self,
        change: impl FnOnce() -> Result<String, PluginError> + Send + 'static,
    ) -> Response {
        let Ok(permit) = self.button.clone().try_acquire_owned() else {
            return text(StatusCode::CONFLICT, "An earlier change is still under way.");
        };
        let changed = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            change()
        });
        match changed.await {
            Ok(Ok(done)) => text(StatusCode::OK, &done),
            Ok(Err(error)) => text(StatusCode::CONFLICT, &error.to_string()),
            Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
        }
    }
}

fn response(status: StatusCode, media_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    for (name, value) in [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // The token is in every address.
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn text(status: StatusCode, line: &str) -> Response {
    response(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

fn json(value: &impl Serialize) -> Response {
    match serde_json::to_vec(value) {
        Ok(body) => response(StatusCode::OK, "application/json", body),
        Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
    }
}

fn redirect(to: &str) -> Response {
    let mut response = text(StatusCode::TEMPORARY_REDIRECT, "The link ends with a slash.");
    response.headers_mut().extend(to.parse().ok().map(|to| (header::LOCATION, to)));
    response
}

fn not_found() -> Response {
    text(StatusCode::NOT_FOUND, "There is nothing at this address.")
}

fn gone() -> Response {
    text(StatusCode::SERVICE_UNAVAILABLE, "the engine has gone")
}

//! Servers that refuse, fail or lie.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::mock::{Request, Response};
use crate::site::{Site, parts_of};

type Answer<'a> = &'a dyn Fn(&Request) -> Response;

/// With garbage that is due, a sweep against this server fails with these words and removes nothing.
/// Once the server behaves, the garbage goes.
#[track_caller]
fn fails_and_removes_nothing(
    words: &str,
    server: impl Fn(&Request, Answer<'_>) -> Response + Send + Sync + 'static,
) {
    let site = Site::live();
    let (orphans, before) = ([site.orphan(), site.orphan()], site.contents());
    site.mock.set_page_size(2);
    site.sweep().exits(0);
    site.pass_days(8);
    site.mock.intercept(server);
    assert_eq!(site.sweep().exits(1).says(words).count("purged"), 0);
    assert_eq!(site.contents(), before);
    site.mock.stop_intercepting();
    site.sweep().exits(0);
    assert_eq!(&before - &site.contents(), parts_of(&orphans.each_ref()));
}

fn without(request: &Request, parameter: &str) -> Request {
    let mut request = request.clone();
    request.query.remove(parameter);
    request
}

#[test]
fn a_refusal_says_what_to_do() {
    for (status, code, words) in [
        (403, "InvalidAccessKeyId", "rejects the credentials"),
        (400, "ExpiredToken", "rejects the credentials"),
        (404, "NoSuchBucket", "the bucket does not exist"),
        (403, "AccessDenied", "grant s3:ListBucket"),
        (403, "RequestTimeTooSkewed", "clock"),
        (301, "PermanentRedirect", "the region is wrong"),
    ] {
        fails_and_removes_nothing(words, move |_, _| Response::error(status, code));
    }
    fails_and_removes_nothing("is in the region eu-west-1", |_, _| {
        Response::error(301, "PermanentRedirect").with("x-amz-bucket-region", "eu-west-1")
    });
}

#[test]
fn state_that_cannot_be_fetched_is_not_taken_for_absent() {
    let on_metadata = |method: &'static str, response: Response| {
        move |request: &Request, answer: Answer<'_>| match request.method == method
            && request.path.ends_with("/_metadata")
        {
            true => response.clone(),
            false => answer(request),
        }
    };
    fails_and_removes_nothing("grant s3:GetObject", on_metadata("HEAD", Response::error(403, "")));
    fails_and_removes_nothing(
        "answered 404",
        on_metadata("GET", Response { status: 404, ..Response::ok("no such page") }),
    );
    fails_and_removes_nothing("download broke off", |request, answer| Response {
        breaks_off: request.method == "GET" && request.path.ends_with("/_metadata"),
        ..answer(request)
    });
}

#[test]
fn a_listing_that_breaks_off_or_repeats_is_not_trusted() {
    fails_and_removes_nothing("breaks off", |request, answer| {
        let response = answer(request);
        Response {
            body: response.text().replace("NextContinuationToken", "Other").into(),
            ..response
        }
    });
    fails_and_removes_nothing("repeats itself", |request, answer| {
        answer(&without(request, "continuation-token"))
    });
    fails_and_removes_nothing("repeats itself", |request, answer| {
        answer(&without(request, "key-marker"))
    });
    let pages = AtomicUsize::new(0);
    fails_and_removes_nothing("repeats itself", move |_, _| {
        let token = pages.fetch_add(1, Ordering::Relaxed);
        Response::ok(format!(
            "<R><IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken></R>"
        ))
    });
}

#[test]
fn a_server_that_ignores_the_prefix_or_the_delimiter_is_not_trusted() {
    fails_and_removes_nothing("outside the prefix", |request, answer| {
        answer(&without(request, "prefix"))
    });
    fails_and_removes_nothing("ignores its delimiter", |request, answer| {
        answer(&without(request, "delimiter"))
    });
}

#[test]
fn a_server_that_is_no_object_store_is_named_as_such() {
    fails_and_removes_nothing("is the endpoint that of an object store?", |_, _| {
        Response::ok("<html><body>Hello</body></html>")
    });
}

#[test]
fn a_server_that_stays_busy_is_given_up() {
    fails_and_removes_nothing("is still busy", |_, _| Response::error(503, "SlowDown"));
}

#[test]
fn only_what_really_went_is_counted() {
    let changes = |abort: Response, delete: &'static str| {
        move |request: &Request, answer: Answer<'_>| match request.method.as_str() {
            "DELETE" if request.has("uploadId") => abort.clone(),
            "POST" => Response::ok(delete),
            _ => answer(request),
        }
    };
    let no_content = Response { status: 204, ..Response::default() };
    fails_and_removes_nothing("still lists the upload", changes(no_content, "<DeleteResult/>"));
    let denied = "<Error><Code>AccessDenied</Code></Error>";
    fails_and_removes_nothing(
        "grant s3:DeleteObject",
        changes(Response::error(403, "AccessDenied"), denied),
    );
}

#[test]
fn passing_faults_are_tried_again() {
    let site = Site::live();
    let orphan = site.orphan();
    let (tries, turn) = (Mutex::new(HashMap::new()), AtomicUsize::new(0));
    let throttled_key = format!(
        "<DeleteResult><Error><Key>{}</Key><Code>SlowDown</Code></Error></DeleteResult>",
        orphan.tail
    );
    site.mock.intercept(move |request, answer| {
        let mut query: Vec<_> = request.query.iter().collect();
        query.sort();
        let name = format!("{} {} {query:?}", request.method, request.path);
        let has_failed = *tries
            .lock()
            .unwrap()
            .entry(name)
            .and_modify(|failed: &mut bool| *failed ^= true)
            .or_insert(false);
        let is_listing = request.method == "GET" && !request.query.is_empty();
        match turn.fetch_add(usize::from(!has_failed), Ordering::Relaxed) % 4 {
            _ if has_failed => answer(request),
            _ if request.method == "POST" => Response::ok(throttled_key.clone()),
            0 if is_listing => Response::error(200, "InternalError"),
            1 if is_listing => Response { breaks_off: true, ..answer(request) },
            2 if is_listing => Response::ok(answer(request).text().rsplit_once("</").unwrap().0),
            _ => Response::error(503, "SlowDown"),
        }
    });
    assert_eq!(site.sweep_and_purge(), parts_of(&[&orphan]));
}

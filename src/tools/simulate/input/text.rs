//! Text logs: the default formats of Envoy, Istio, nginx and Apache, and `--log-format`.

use std::sync::LazyLock;

use anyhow::bail;

use super::builder::RowBuilder;
use super::columns;
use super::log::LogFormat;
use super::template::{Cells, Template};
use crate::tools::simulate::Row;

const ENVOY_START: &str =
    r#"[%START_TIME%] "%METHOD% %PATH% %PROTOCOL%" %RESPONSE_CODE% %RESPONSE_FLAGS%"#;
const ENVOY_END: &str = concat!(
    r#"%BYTES_RECEIVED% %BYTES_SENT% %DURATION% %UPSTREAM_SERVICE_TIME% "%REQ(X-FORWARDED-FOR)%" "#,
    r#""%REQ(USER-AGENT)%" "%REQ(REQUEST_ID?X-REQUEST-ID)%" "%AUTHORITY%" "%UPSTREAM_HOST%""#,
);
/// What Istio adds between those two parts, and after them.
const ISTIO_MIDDLE: &str = r#"%RESPONSE_CODE_DETAILS% %CONNECTION_TERMINATION_DETAILS% "%UPSTREAM_TRANSPORT_FAILURE_REASON%""#;
const ISTIO_END: &str = "%UPSTREAM_CLUSTER% %UPSTREAM_LOCAL_ADDRESS% %DOWNSTREAM_LOCAL_ADDRESS% \
    %DOWNSTREAM_REMOTE_ADDRESS% %REQUESTED_SERVER_NAME% %ROUTE_NAME%";
/// The common log format, what the combined one adds, and what nginx's own packages add to that.
const WEB_SERVER: [&str; 3] = [
    r#"%REMOTE_ADDRESS% %IDENT% %REQ(REMOTE_USER?USER)% [%START_TIME%] "%REQUEST%" %RESPONSE_CODE% %BYTES_SENT%"#,
    r#""%REFERER%" "%REQ(USER-AGENT)%""#,
    r#""%REQ(X-FORWARDED-FOR)%""#,
];
/// A web server logs the request line as it came, so it need not have these three words.
const REQUEST_WORDS: [&str; 3] = ["method", "path", "protocol"];

/// The first that fits and has the needed fields is taken, so a log may have more than is read.
static KNOWN: LazyLock<Vec<Template>> = LazyLock::new(|| {
    let template = |parts: &[&str], is_open, has_escapes| {
        let mut template: Template = parts.join(" ").parse().expect("the format is valid");
        (template.is_open, template.has_escapes) = (is_open, has_escapes);
        template
    };
    let mut known = vec![
        template(&[ENVOY_START, ISTIO_MIDDLE, ENVOY_END, ISTIO_END], false, false),
        template(&[ENVOY_START, ENVOY_END], false, false),
        template(&[ENVOY_START, ENVOY_END], true, false),
    ];
    // Apache's `vhost_combined` starts with the host.
    for host in [&[][..], &["%AUTHORITY%"]] {
        let parts = |count| [host, &WEB_SERVER[..count]].concat();
        known.extend((1..=WEB_SERVER.len()).map(|count| template(&parts(count), true, true)));
    }
    known
});

/// A field, or one word of it.
#[derive(Clone, Copy)]
struct Place {
    field: usize,
    word: Option<usize>,
}

pub(super) struct TextFormat {
    template: Template,
    /// Where each column is.
    places: Vec<Option<Place>>,
    has_begun: bool,
}

impl TextFormat {
    /// The format in which `line` is a request, if any. If only its time is at fault, and the
    /// format was `given`, that is noted in `bad_time`.
    pub(super) fn of(
        line: &[u8],
        given: Option<&Template>,
        builder: &mut RowBuilder,
        bad_time: &mut Option<anyhow::Error>,
    ) -> anyhow::Result<Option<Self>> {
        let (mut cells, mut lack) = (Cells::new(), None);
        for template in given.map_or(&KNOWN[..], std::slice::from_ref) {
            if !template.split(line, &mut cells)
                || !(given.is_some() || template.fits_closely(&cells))
            {
                continue;
            }
            let (names, places): (Vec<_>, Vec<_>) = named_places(template).into_iter().unzip();
            let positions = columns::locate(&builder.columns, names.iter().map(|it| it.as_bytes()));
            let places = positions.iter().map(|at| at.map(|at| places[at])).collect();
            let format = Self { template: template.clone(), places, has_begun: false };
            let has_time = positions[RowBuilder::TIME].is_some();
            if let (true, Err(problem)) = (has_time, builder.time(&|it| format.cell(&cells, it))) {
                if given.is_some() {
                    *bad_time = Some(problem);
                }
                continue;
            }
            let Some(missing) = columns::missing(&builder.columns, &positions) else {
                return Ok(Some(format));
            };
            let mut shown: Vec<_> = template.fields.iter().map(|it| &*it.names[0]).collect();
            shown.extend(REQUEST_WORDS.iter().filter(|_| names.contains(&"request")));
            lack = Some(format!("{missing}; this log has: {}", shown.join(", ")));
        }
        lack.map_or(Ok(None), |lack| bail!(lack))
    }

    fn cell<'a>(&self, cells: &Cells<'a>, column: usize) -> Option<&'a [u8]> {
        let Place { field, word } = self.places[column]?;
        let cell = *cells.get(field)?;
        let cell = word.map_or(Some(cell), |word| cell.split(|&byte| byte == b' ').nth(word));
        cell.filter(|cell| !cell.is_empty())
    }
}

fn named_places(template: &Template) -> Vec<(&str, Place)> {
    let mut places = Vec::new();
    for (field, names) in template.fields.iter().map(|it| &it.names).enumerate() {
        places.extend(names.iter().map(|name| (&**name, Place { field, word: None })));
        if names[0] == "request" {
            let word = |(name, word)| (name, Place { field, word: Some(word) });
            places.extend(REQUEST_WORDS.into_iter().zip(0..).map(word));
        }
    }
    places
}

impl LogFormat for TextFormat {
    fn row(&mut self, line: &[u8], builder: &mut RowBuilder) -> anyhow::Result<Option<Row>> {
        let mut cells = Cells::new();
        let fits = self.template.split(line, &mut cells);
        let cell = |column| self.cell(&cells, column);
        // A format with little fixed text fits start-up messages too, but they have no time.
        let is_request = (fits && self.has_begun) || builder.time(&cell).is_ok();
        match self.template.fields.get(cells.len()) {
            _ if !is_request => Ok(None),
            Some(field) => bail!("it stops fitting the log's format at `{}`", field.names[0]),
            None => {
                let row = builder.build(cell);
                self.has_begun = true;
                row.map(Some)
            }
        }
    }
}

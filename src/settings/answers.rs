//! The flags for what an answer holds besides the decision.

use clap::Args;

use super::values::header_name;
use crate::server::messages::limit_headers::{HeaderNames, LimitHeaders};
use crate::server::messages::response::AnswerOptions;

#[derive(Debug, Args)]
pub struct AnswerSettings {
    /// Add response headers for the limit with least room
    #[arg(long)]
    pub limit_headers: bool,
    /// The name of the header that gives that limit
    #[arg(long, value_name = "NAME", value_parser = header_name, default_value = "RateLimit-Limit")]
    pub limit_header: String,
    /// The name of the header that gives what remains of it
    #[arg(long, value_name = "NAME", value_parser = header_name, default_value = "RateLimit-Remaining")]
    pub remaining_header: String,
    /// The name of the header that gives the seconds until it resets
    #[arg(long, value_name = "NAME", value_parser = header_name, default_value = "RateLimit-Reset")]
    pub reset_header: String,
    /// Add the same three headers to the request, for the application to read
    #[arg(long)]
    pub request_headers: bool,
    /// The name of the request header that gives the limit
    #[arg(long, value_name = "NAME", value_parser = header_name, default_value = "RateLimit-Limit")]
    pub request_limit_header: String,
    /// The name of the request header that gives what remains of it
    #[arg(long, value_name = "NAME", value_parser = header_name, default_value = "RateLimit-Remaining")]
    pub request_remaining_header: String,
    /// The name of the request header that gives the seconds until it resets
    #[arg(long, value_name = "NAME", value_parser = header_name, default_value = "RateLimit-Reset")]
    pub request_reset_header: String,
    /// Add response headers for each unit of time, such as RateLimit-Remaining-Minutes
    #[arg(long)]
    pub per_unit_headers: bool,
    /// Repeat the request's domain and descriptors in the dynamic metadata, with secrets masked
    #[arg(long)]
    pub echo_request: bool,
}

impl AnswerSettings {
    pub fn options(&self) -> AnswerOptions {
        let names = |names: [&String; 3]| {
            let [limit, remaining, reset] = names.map(String::clone);
            HeaderNames { limit, remaining, reset }
        };
        let response = [&self.limit_header, &self.remaining_header, &self.reset_header];
        let request = [
            &self.request_limit_header,
            &self.request_remaining_header,
            &self.request_reset_header,
        ];
        let has_any = self.limit_headers || self.request_headers || self.per_unit_headers;
        AnswerOptions {
            limit_headers: has_any.then(|| LimitHeaders {
                response: self.limit_headers.then(|| names(response)),
                request: self.request_headers.then(|| names(request)),
                per_unit: self.per_unit_headers,
            }),
            echo_request: self.echo_request,
        }
    }
}

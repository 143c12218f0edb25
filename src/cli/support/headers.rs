//! The option that gives a message headers.

use atmiq_server::report::append_json;
use serde_json::Value;

use crate::cli::prelude::*;

#[derive(clap::Args)]
pub struct HeaderOptions {
    /// A header of text; NAME:=5, NAME:=1.5 and NAME:=true have those types. May be repeated
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = parse_header)]
    given: Vec<(String, Value)>,
}

fn parse_header(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    let Some(name) = name.strip_suffix(':') else {
        return Ok((name.to_owned(), value.into()));
    };
    // JSON would take too large an integer for a real number.
    let is_integer = !value.contains(['.', 'e', 'E']);
    match serde_json::from_str::<Value>(value) {
        Ok(json) if !(json.is_null() || json.is_f64() && is_integer) => Ok((name.to_owned(), json)),
        _ => Err("after :=, write a number of 64 bits, true or false"),
    }
}

impl HeaderOptions {
    pub fn is_empty(&self) -> bool {
        self.given.is_empty()
    }

    /// Those that were given take the place of any of their names.
    pub fn laid_over(&self, mut headers: Headers) -> Result<Headers> {
        self.given.iter().for_each(|(name, _)| headers.remove(name));
        for (name, value) in &self.given {
            append_json(&mut headers, name, value).map_err(Failure::usage)?;
        }
        Ok(headers)
    }
}

//! The file of network users: on each line a name, a colon and an Argon2 hash.

use std::collections::BTreeMap;

use argon2::{
    Algorithm, Argon2, Params,
    password_hash::{PasswordHasher, PasswordVerifier, phc::PasswordHash},
};
use atmiq_proto::{
    format::text::{FileError, TextFile},
    model::Name,
};

#[derive(Clone, Default, PartialEq, derive_more::Debug)]
#[debug("{:?}", _0.keys())]
pub struct Passwords(BTreeMap<Name, String>);

impl Passwords {
    pub fn parse(file: &TextFile) -> Result<Self, FileError> {
        let mut users = BTreeMap::new();
        for (number, line) in (1..).zip(file.text.lines()) {
            // No error quotes the line, which may be a password that someone typed in.
            let mistake = |problem: &str| file.error(number, None, problem);
            let Some((name, hash)) = Self::entry(line) else {
                continue;
            };
            let (Ok(name), true) = (Self::user_name(name), is_hash(hash)) else {
                return Err(mistake(
                    "not a name, a colon and an Argon2 hash; `atmiq passwd` writes these",
                ));
            };
            if users.insert(name, hash.to_owned()).is_some() {
                return Err(mistake("this user is on an earlier line too"));
            }
        }
        Ok(Self(users))
    }

    /// The name and the hash on a line that is not blank or a comment.
    pub fn entry(line: &str) -> Option<(&str, &str)> {
        let line = Some(line.trim()).filter(|line| !line.is_empty() && !line.starts_with('#'))?;
        let (name, hash) = line.split_once(':').unwrap_or((line, ""));
        Some((name.trim(), hash.trim()))
    }

    pub fn user_name(text: &str) -> Result<Name, String> {
        if text.contains([':', '#']) || text.trim() != text {
            return Err("a user's name has no : or #, and no space at either end".to_owned());
        }
        text.parse().map_err(|error| format!("{error}"))
    }

    pub fn hash(password: &[u8]) -> Result<String, String> {
        let hash: Result<PasswordHash, _> = Argon2::default().hash_password(password);
        hash.map(|hash| hash.to_string())
            .map_err(|cause| format!("cannot hash the password: {cause}"))
    }

    pub fn knows(&self, user: &Name) -> bool {
        self.0.contains_key(user)
    }

    /// Slow by design, and as slow for a user who is not there.
    pub fn verify(&self, user: &Name, password: &[u8]) -> bool {
        let hash = self.0.get(user).or(self.0.values().next());
        let hash = hash.and_then(|hash| PasswordHash::new(hash).ok());
        hash.is_some_and(|hash| Argon2::default().verify_password(password, &hash).is_ok())
            && self.knows(user)
    }
}

fn is_hash(text: &str) -> bool {
    PasswordHash::new(text).is_ok_and(|hash| {
        Algorithm::new(hash.algorithm.as_str()).is_ok()
            && Params::try_from(&hash).is_ok()
            && hash.hash.is_some()
    })
}

//! What a network client trusts, and how it proves who it is.

use std::{
    env, fmt,
    path::{Path, PathBuf},
};

use atmiq_proto::{
    format::text,
    model::{Name, Result, invalid},
};

/// How a client logs on at a `tls://` or `tcp://` address. A local socket needs none of it.
///
/// What is not set here comes from the environment: `ATMIQ_CA_FILE`, `ATMIQ_CERT_FILE` with
/// `ATMIQ_KEY_FILE`, and `ATMIQ_USER` with `ATMIQ_PASSWORD_FILE`. A certificate or a password
/// that is set here replaces both of the environment's. Files are read each time it attaches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Credentials {
    pub(super) authority: Option<PathBuf>,
    pub(super) certificate: Option<(PathBuf, PathBuf)>,
    pub(super) password: Option<(String, Password)>,
}

impl Credentials {
    /// Trusts the authorities in this PEM file, in place of the system's.
    pub fn trusting(mut self, file: impl Into<PathBuf>) -> Self {
        self.authority = Some(file.into());
        self
    }

    /// Logs on with the certificate and the private key in these PEM files.
    pub fn with_certificate(
        mut self,
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        self.certificate = Some((certificate.into(), key.into()));
        self
    }

    /// Logs on as `user`, whatever name a certificate has.
    pub fn with_password(mut self, user: &str, password: impl Into<Vec<u8>>) -> Self {
        self.password = Some((user.to_owned(), Password(password.into())));
        self
    }

    pub(super) fn completed_from_environment(&self) -> Result<Self> {
        let mut all = self.clone();
        all.authority = all.authority.or_else(|| variable("ATMIQ_CA_FILE"));
        if all.certificate.is_none() && all.password.is_none() {
            all.certificate = pair("ATMIQ_CERT_FILE", "ATMIQ_KEY_FILE")?;
            if let Some((user, file)) = pair("ATMIQ_USER", "ATMIQ_PASSWORD_FILE")? {
                all.password = Some((user.display().to_string(), Password::read(&file)?));
            }
        }
        if let Some((user, password)) = &all.password {
            if user.parse::<Name>().is_err() {
                return Err(invalid(format!(
                    "a user's name has 1 to {} bytes, and no control character",
                    Name::MAX_LEN
                )));
            }
            password.check()?;
        }
        Ok(all)
    }
}

/// Bytes that no log or error shows.
#[derive(Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Password(pub Vec<u8>);

impl Password {
    const MAX_LEN: usize = 1024;

    /// The first line of a file, however it was saved.
    pub fn from_text(bytes: &[u8]) -> Self {
        let mut line = text::normalize(bytes);
        line.truncate(line.iter().take_while(|&&byte| byte != b'\n').count());
        Self(line)
    }

    /// The error leaves out the path, which may be the password itself by mistake.
    fn read(file: &Path) -> Result<Self> {
        let bytes = std::fs::read(file).map_err(|cause| {
            invalid(format!(
                "cannot read the file that ATMIQ_PASSWORD_FILE names: {cause}"
            ))
        })?;
        Ok(Self::from_text(&bytes))
    }

    pub fn check(&self) -> Result<()> {
        match self.0.len() {
            0 => Err(invalid("the password is empty")),
            1..=Self::MAX_LEN => Ok(()),
            _ => Err(invalid(format!(
                "the password is longer than {} bytes",
                Self::MAX_LEN
            ))),
        }
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name).filter(|value| !value.is_empty());
    value.map(Into::into)
}

fn pair(first: &str, second: &str) -> Result<Option<(PathBuf, PathBuf)>> {
    match (variable(first), variable(second)) {
        (Some(_), None) => Err(invalid(format!("{first} is set, but {second} is not"))),
        (None, Some(_)) => Err(invalid(format!("{second} is set, but {first} is not"))),
        (first, second) => Ok(first.zip(second)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_the_first_line_however_the_file_was_saved() {
        let saved: [&[u8]; 4] = [
            b"a b#",
            b"a b#\n\n",
            b"\xef\xbb\xbfa b#\r\n",
            b"\xff\xfea\0 \0b\0#\0\r\0\n\0",
        ];
        for bytes in saved {
            assert_eq!(Password::from_text(bytes).0, b"a b#");
        }
    }

    #[test]
    fn debugging_output_has_no_password() {
        let shown = format!("{:?}", Credentials::default().with_password("ann", "z"));
        assert!(
            shown.contains("ann") && !shown.contains(['z', '1']),
            "{shown}"
        );
    }
}

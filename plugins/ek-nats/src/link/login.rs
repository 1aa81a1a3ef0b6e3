//! Credentials and TLS, as options for a connection. Files are read anew for each.

use std::path::Path;

use async_nats::ConnectOptions;

use crate::Settings;

pub(super) fn options(settings: &Settings) -> Result<ConnectOptions, String> {
    let mut options = ConnectOptions::new();
    if let Some((user, password)) = settings.user.clone().zip(settings.password.clone()) {
        options = options.user_and_password(user.0, password.0);
    }
    if let Some(token) = settings.token.clone() {
        options = options.token(token.0);
    }
    if let Some(path) = &settings.credentials_file {
        // The parser's own error might quote the file.
        let unreadable = |_| format!("`credentials_file` {path:?} does not have a JWT and a seed");
        options = options.credentials(&read("credentials_file", path)?).map_err(unreadable)?;
    }
    if let Some(text) = &settings.nkey {
        options = options.nkey(seed("`nkey`", &text.0)?);
    }
    if let Some(path) = &settings.nkey_file {
        options = options.nkey(seed(&format!("`nkey_file` {path:?}"), &read("nkey_file", path)?)?);
    }
    if let Some(tls) = settings.tls.clone() {
        for path in [&tls.ca, &tls.cert, &tls.key].into_iter().flatten() {
            std::fs::File::open(path).map_err(|error| format!("`tls` {path:?}: {error}"))?;
        }
        options = options.require_tls(true);
        if let Some(ca) = tls.ca {
            options = options.add_root_certificates(ca);
        }
        if let Some((cert, key)) = tls.cert.zip(tls.key) {
            options = options.add_client_certificate(cert, key);
        }
    }
    Ok(if settings.tls_first { options.tls_first() } else { options })
}

fn read(key: &str, path: &Path) -> Result<String, String> {
    std::fs::read_to_string(path).map_err(|error| format!("`{key}` {path:?}: {error}"))
}

fn seed(source: &str, text: &str) -> Result<String, String> {
    let seed = text.trim_start_matches('\u{feff}').trim();
    match nkeys::KeyPair::from_seed(seed) {
        Ok(_) => Ok(seed.to_owned()),
        Err(_) => Err(format!("{source} is not the seed of an nkey, which begins with `SU`")),
    }
}

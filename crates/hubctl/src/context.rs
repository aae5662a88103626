//! The hub, credential store and output format of a command, and credential selection.

use std::io::{IsTerminal, Read};

use anyhow::{Context as _, Result};
use hub_client::{Client, DEFAULT_HUB_URL, Error, HubRecord, Store};
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};

use crate::args::GlobalOptions;
use crate::output::Output;

pub struct Context {
    /// A client with no credential.
    pub hub: Client,
    pub store: Store,
    pub output: Output,
    acting_agent: Option<String>,
}

pub fn read_env_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Reads a secret from stdin. On a terminal, reads one line with echo disabled.
pub fn read_secret(prompt: &str) -> Result<String> {
    let (stdin, mut secret) = (std::io::stdin(), String::new());
    if stdin.is_terminal() {
        eprint!("{prompt}: ");
        let (original_settings, mut no_echo_settings) = (tcgetattr(&stdin)?, tcgetattr(&stdin)?);
        no_echo_settings.local_flags = (no_echo_settings.local_flags - LocalFlags::ECHO) | LocalFlags::ECHONL;
        tcsetattr(&stdin, SetArg::TCSANOW, &no_echo_settings)?;
        let read_result = stdin.read_line(&mut secret);
        tcsetattr(&stdin, SetArg::TCSANOW, &original_settings)?;
        read_result?;
    } else {
        stdin.take(1 << 16).read_to_string(&mut secret).context("stdin is not UTF-8 text")?;
    }
    let secret = secret.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    anyhow::ensure!(!secret.is_empty(), "{prompt}: stdin is empty");
    Ok(secret.into())
}

impl Context {
    pub fn new(GlobalOptions { hub, acting_agent, is_json }: GlobalOptions) -> Result<Self> {
        let hub = Client::new(hub.as_deref().filter(|url| !url.is_empty()).unwrap_or(DEFAULT_HUB_URL))?;
        Ok(Self {
            hub,
            store: Store::of_user(),
            output: Output { is_json },
            acting_agent: acting_agent.filter(|agent| !agent.is_empty()),
        })
    }

    pub fn read_record(&self) -> Result<HubRecord> {
        Ok(self.store.read_record(self.hub.url())?)
    }

    pub fn load_agent(&self, name: &str) -> Result<Option<Client>> {
        let (id, instance) = name.split_once('/').unwrap_or((name, ""));
        Ok(self.hub.load_agent(&self.store, id, instance, read_env_variable("A2A_OWNER_TOKEN"))?)
    }

    pub fn load_owner(&self, owner: Option<&str>) -> Result<Option<Client>> {
        let record = self.read_record()?;
        let owner_credential = read_env_variable("A2A_OWNER_TOKEN")
            .or_else(|| record.find_owner_credential(owner.or(record.last_owner.as_deref())?));
        Ok(owner_credential.map(|owner_credential| self.hub.with_token(&owner_credential)))
    }

    /// Selects the first available credential: `A2A_TOKEN`, the agent of `--as`, the last registered agent, the owner.
    pub fn load_client(&self) -> Result<Client> {
        if let Some(token) = read_env_variable("A2A_TOKEN") {
            let client = self.hub.find_imported_agent(&self.store, &token, read_env_variable("A2A_OWNER_TOKEN"))?;
            return Ok(client.unwrap_or_else(|| self.hub.with_token(&token)));
        }
        if let Some(acting_agent) = &self.acting_agent {
            return self
                .load_agent(acting_agent)?
                .ok_or(Error::NoCredential)
                .with_context(|| format!("cannot act as {acting_agent}"));
        }
        let last_agent_client =
            self.read_record()?.last_agent.map(|agent| self.load_agent(&agent)).transpose()?.flatten();
        Ok(last_agent_client.or(self.load_owner(None)?).ok_or(Error::NoCredential)?)
    }

    /// Returns a client that renews `A2A_TOKEN`, for long-running commands. Returns `None` if the variable is not set.
    pub async fn import_env_token(&self) -> Result<Option<Client>> {
        let Some(token) = read_env_variable("A2A_TOKEN") else { return Ok(None) };
        Ok(Some(self.hub.import_token(&self.store, &token, read_env_variable("A2A_OWNER_TOKEN")).await?))
    }

    /// Returns a client with the first valid credential that can manage `agent`: the agent's, then its owner's.
    pub async fn find_managing_client(&self, agent: &str) -> Result<Client> {
        if read_env_variable("A2A_TOKEN").is_none() {
            for client in
                [self.load_agent(agent)?, self.load_owner(self.read_record()?.find_owner(agent))?].into_iter().flatten()
            {
                if !client.get_identity().await.is_err_and(|error| error.is_bad_credential()) {
                    return Ok(client);
                }
            }
        }
        self.load_client()
    }

    /// Returns the owner of `agent` to use when `--owner` is not set.
    pub async fn get_default_owner(&self, agent: &str) -> Result<String> {
        let record = self.read_record()?;
        if let Some(owner) = record.find_owner(agent) {
            return Ok(owner.into());
        }
        match read_env_variable("A2A_OWNER_TOKEN") {
            Some(owner_credential) => Ok(self.hub.with_token(&owner_credential).get_identity().await?.user_id),
            None => Ok(record.last_owner.unwrap_or_else(|| format!("{agent}-owner"))),
        }
    }
}

//! What a person at the terminal can say: yes, or Ctrl-C.

use std::io::{self, IsTerminal};

use futures_util::future::select;

use crate::{Error, Result};

/// Ends on Ctrl-C, or when a pipeline is cancelled.
pub async fn interrupted() {
    use tokio::signal::unix::{SignalKind, signal};
    match (signal(SignalKind::interrupt()), signal(SignalKind::terminate())) {
        (Ok(mut interrupt), Ok(mut terminate)) => {
            drop(select(Box::pin(interrupt.recv()), Box::pin(terminate.recv())).await)
        }
        _ => std::future::pending().await,
    }
}

/// Passes if `flag` was given, or a person types `word`. Nothing prompts without a terminal.
pub async fn confirm(is_given: bool, flag: &str, question: &str, word: &str) -> Result<()> {
    if is_given {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        return Err(Error::invalid(
            format!("there is no terminal to ask: {question}"),
            format!("give `{flag}` to agree"),
        ));
    }
    anstream::eprint!("{question} Type `{word}`: ");
    // A thread of its own, which Ctrl-C does not have to wait for.
    let (sender, answer) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(io::stdin().lines().next().and_then(Result::ok)));
    match answer.await {
        Ok(Some(line)) if line.trim() == word => Ok(()),
        _ => Err(Error::failed("not confirmed, so nothing was changed", format!("type `{word}` to agree"))),
    }
}

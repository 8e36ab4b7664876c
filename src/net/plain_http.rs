//! Tells a client that speaks plain HTTP to a TLS port what is wrong. It would otherwise get a TLS
//! alert, which clients report as a broken connection.

use std::{io, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy, sink},
    net::TcpStream,
    time::timeout,
};

const BODY: &str = r#"{"code":"HTTPS_REQUIRED","message":"This port speaks HTTPS, and the request was plain HTTP. Use https://, or set the client's protocol to https."}"#;

/// Closing with the request unread would reset the connection, and the response could be lost.
const LINGER: Duration = Duration::from_secs(1);
const LINGER_BYTES: u64 = 1 << 20;

/// Waits for the first byte. That of a TLS handshake is 22, and that of an HTTP method is a letter.
pub async fn is_spoken(stream: &TcpStream) -> io::Result<bool> {
    let mut first = [0];
    stream.peek(&mut first).await?;
    Ok(first[0].is_ascii_uppercase())
}

pub async fn refuse(stream: &mut TcpStream) -> io::Result<()> {
    let response = format!(
        "HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n\
         content-length: {}\r\n\r\n{BODY}",
        BODY.len()
    );
    let refusing = async {
        stream.write_all(response.as_bytes()).await?;
        stream.shutdown().await?;
        copy(&mut stream.take(LINGER_BYTES), &mut sink()).await
    };
    timeout(LINGER, refusing).await?.map(drop)
}

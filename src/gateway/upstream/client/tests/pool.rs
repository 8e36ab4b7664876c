//! Which idle connection a request gets.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_streamed_response_frees_its_connection_only_at_its_end() {
    let chunked = format!("{CHUNKED}2\r\nok\r\n");
    for (start, end) in [(&SIZED[..SIZED.len() - 1], "k"), (&chunked, "0\r\n\r\n")] {
        for is_read in [true, false] {
            let client = client();
            let mut theirs = pooled(&client).await;
            let response = get_pooled(&client, &mut theirs, start).await;
            theirs.write_all(end.as_bytes()).await.unwrap();
            if let Some(response) = Some(response).filter(|_| is_read) {
                assert_eq!(text(Ok(response)).await.unwrap().body(), "ok");
            }
            assert_eq!(is_kept(&client).await, is_read);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_spoke_unasked_or_closed_is_passed_over() {
    let client = client();
    let (mut quiet, mut talkative) = (pooled(&client).await, pooled(&client).await);
    drop(pooled(&client).await);
    talkative.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstale").await.unwrap();
    let response = get_pooled(&client, &mut quiet, SIZED).await;
    assert_eq!(text(Ok(response)).await.unwrap().body(), "ok");
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_kept_for_its_owner_alone_and_not_for_long() {
    let client = client();
    let _theirs = pooled(&client).await;
    let next_pod = Destination { owner: Uuid::max(), ..client.destination };
    assert!(client.pool.take(&next_pod).is_none());
    sleep(Duration::from_millis(4600)).await;
    assert!(!is_kept(&client).await);
}

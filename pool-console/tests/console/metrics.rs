//! `/metrics`, as Prometheus's own checker sees it.

/// `cargo xtask test` skips the tests in a module named after a tool that it could not install.
mod promtool {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use pool_testkit::{Flavor, TestDb, Tool, eventually, on_postgres};

    use crate::{connect, operator};

    async fn pools_with_one_awkward_name_pass_the_check(flavor: Flavor) {
        let (db, console) = (TestDb::new(flavor).await, operator().await);
        let pool = connect(&db, |config| config.name(r#"a "b" \ c"#)).await;
        let _twin = connect(&db, |config| config.name(pool.name()).filters("!")).await;
        for _ in 0..3 {
            pool.run("SELECT 1").await.unwrap();
        }
        pool.retire_all();
        let labels = format!(r#"{{pool="a \"b\" \\ c",id="{}""#, pool.id());
        let lines = [
            format!("pool_statements_total{labels}}} 3\n"),
            format!("pool_statement_seconds_bucket{labels},le=\"30\"}} 3\n"),
            format!("pool_closes_total{labels},reason=\"requested\"}} 1\n"),
        ];
        eventually("the figures show", || async {
            let text = console.get("/metrics").await.text;
            lines.iter().all(|line| text.contains(line))
        })
        .await;

        let text = console.get("/metrics").await.text;
        let mut command = Command::new(Tool::Promtool.path());
        command.args(["check", "metrics"]).stdin(Stdio::piped());
        let mut promtool = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        promtool.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        let output = promtool.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    on_postgres!(pools_with_one_awkward_name_pass_the_check);
}

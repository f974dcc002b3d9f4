//! `make dist`: packs what `make build` left in `target/release` into `target/dist`.

fn main() -> anyhow::Result<()> {
    let target = skelf_dist::repository().join("target");
    let (command, image) = (target.join("release/skelf"), target.join("release/skelf.img"));
    println!("{}", skelf_dist::pack(&command, &image, &target.join("dist"))?.display());
    Ok(())
}

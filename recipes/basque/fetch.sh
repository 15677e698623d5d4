#!/bin/sh
# Downloads 26 MB into ./data. Both sets are under CC BY-SA 4.0.
set -eu
mkdir -p data
cd data

# NTREX-128 (Federmann, Kocmi and Xin): whole news articles, a sentence a line.
ntrex=https://raw.githubusercontent.com/MicrosoftTranslator/NTREX/main/NTREX-128
curl -fsSL -o news.eus $ntrex/newstest2019-ref.eus.txt
curl -fsSL -o english.txt $ntrex/newstest2019-src.eng.txt
head -n 1600 news.eus >train.txt
tail -n +1601 news.eus >keep.txt
rm news.eus

# FLORES-200 (NLLB Team): the same passages of Wikimedia's sites in each language.
curl -fsSL -o flores.tar.gz https://dl.fbaipublicfiles.com/nllb/flores200_dataset.tar.gz
tar xzf flores.tar.gz
for language in eng eus fra; do mv flores200_dataset/dev/${language}_Latn.dev .; done
rm -r flores.tar.gz flores200_dataset

test: wordcount
	./check >test.log; status=$$?; cat test.log; exit $$status

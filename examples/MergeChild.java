// A child for `cutover merge` that appends each record's JSON to a file.
//
//   cutover merge plan.toml --group billing -- java MergeChild.java records.jsonl

import static java.nio.charset.StandardCharsets.UTF_8;

static final int BATCH_SIZE = 500;
// Every line starts with these two fields. Parse the rest with your application's JSON library.
static final Pattern PREFIX = Pattern.compile("\\{\"ack\":\"(?<ack>[^\"]+)\",\"flush\":(?<flush>true|false)");

void main(String[] arguments) throws IOException {
    try (var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
            var file = new FileOutputStream(arguments[0], true);
            var output = new BufferedWriter(new OutputStreamWriter(file, UTF_8))) {
        long count = 0;
        for (String line; (line = input.readLine()) != null; ) {
            var fields = PREFIX.matcher(line);
            if (!fields.lookingAt()) {
                throw new IOException("standard input is not from `cutover merge`");
            }
            output.write(line + "\n");

            // After `flush`, no further record may arrive until this one is acknowledged.
            if (++count % BATCH_SIZE == 0 || Boolean.parseBoolean(fields.group("flush"))) {
                // Make the results durable first: the acknowledgement commits every record so far.
                output.flush();
                file.getFD().sync();
                IO.println(fields.group("ack"));
                System.out.flush();
            }
        }
    }
}

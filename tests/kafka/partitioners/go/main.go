// Writes one record for each hex key. Arguments: BOOTSTRAP KEY_FILE PARTITIONER=TOPIC...
package main

import (
	"context"
	"encoding/hex"
	"hash/crc32"
	"log"
	"os"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/segmentio/kafka-go"
)

var saramaPartitioners = map[string]sarama.PartitionerConstructor{
	"sarama-default":         sarama.NewConfig().Producer.Partitioner,
	"sarama-reference":       sarama.NewReferenceHashPartitioner,
	"sarama-unsigned":        sarama.NewCustomPartitioner(sarama.WithHashUnsigned()),
	"sarama-crc":             sarama.NewConsistentCRCHashPartitioner,
	"sarama-murmur2":         sarama.NewMurmur2Partitioner,
	"sarama-reference-crc32": sarama.NewCustomPartitioner(sarama.WithAbsFirst(), sarama.WithCustomHashFunction(crc32.NewIEEE)),
}

var kafkaGoBalancers = map[string]kafka.Balancer{
	"kafka-go-default":   nil,
	"kafka-go-hash":      &kafka.Hash{},
	"kafka-go-reference": &kafka.ReferenceHash{},
	"kafka-go-crc32":     kafka.CRC32Balancer{},
	"kafka-go-murmur2":   kafka.Murmur2Balancer{},
}

func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func readKeys(path string) (keys [][]byte) {
	text, err := os.ReadFile(path)
	exitOnError(err)
	for line := range strings.Lines(string(text)) {
		key, err := hex.DecodeString(strings.TrimSpace(line))
		exitOnError(err)
		keys = append(keys, key)
	}
	return keys
}

func writeWithSarama(bootstrap, topic string, keys [][]byte, partitioner sarama.PartitionerConstructor) {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = partitioner
	config.Metadata.Full = false
	producer, err := sarama.NewSyncProducer(strings.Split(bootstrap, ","), config)
	exitOnError(err)
	var messages []*sarama.ProducerMessage
	for _, key := range keys {
		messages = append(messages, &sarama.ProducerMessage{Topic: topic, Key: sarama.ByteEncoder(key), Value: sarama.StringEncoder("x")})
	}
	exitOnError(producer.SendMessages(messages))
	exitOnError(producer.Close())
}

func writeWithKafkaGo(bootstrap, topic string, keys [][]byte, balancer kafka.Balancer) {
	writer := kafka.Writer{
		Addr:         kafka.TCP(strings.Split(bootstrap, ",")...),
		Topic:        topic,
		Balancer:     balancer,
		RequiredAcks: kafka.RequireAll,
		BatchTimeout: 10 * time.Millisecond,
	}
	var messages []kafka.Message
	for _, key := range keys {
		messages = append(messages, kafka.Message{Key: key, Value: []byte("x")})
	}
	exitOnError(writer.WriteMessages(context.Background(), messages...))
	exitOnError(writer.Close())
}

func main() {
	bootstrap, keys := os.Args[1], readKeys(os.Args[2])
	for _, job := range os.Args[3:] {
		name, topic, _ := strings.Cut(job, "=")
		if partitioner, found := saramaPartitioners[name]; found {
			writeWithSarama(bootstrap, topic, keys, partitioner)
		} else if balancer, found := kafkaGoBalancers[name]; found {
			writeWithKafkaGo(bootstrap, topic, keys, balancer)
		} else {
			log.Fatalf("unknown partitioner %q", name)
		}
	}
}

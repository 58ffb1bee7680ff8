/* A worker's over-read, and a private key that it must not reach.
 *
 *   cc private_key.c -o private_key $(pkg-config --cflags --libs nvthreads libcrypto)
 *   openssl genpkey -algorithm RSA -out key.pem
 *   ./private_key key.pem plain     # the key leaked
 *   ./private_key key.pem domains   # the key is safe
 *
 * The worker echoes requests, and trusts the length that comes with them. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <openssl/core_names.h>
#include <openssl/pem.h>
#include <setjmp.h>
#include <signal.h>
#include <smv.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { REQUESTS = 2, CLAIMED_LENGTH = 4 << 20, MOST_PEM = 1 << 14 };

static char *requests[REQUESTS], *reply;
static sigjmp_buf give_up;

static void need(int holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "cannot %s. %s\n", what, nvthreads_errmsg());
  exit(2);
}

static void on_fault(int number) { siglongjmp(give_up, number); }

static void echo(const volatile char *request, char *to) {
  if (sigsetjmp(give_up, 1)) return;
  for (size_t i = 0; i < CLAIMED_LENGTH; i++) to[i] = request[i];
}

static void *worker(void *unused) {
  for (int i = 0; i < REQUESTS; i++) echo(requests[i], reply + i * CLAIMED_LENGTH);
  return unused;
}

/* Not through stdio, whose buffers are open to all threads. */
static EVP_PKEY *load_key(const char *path) {
  char *text = malloc(MOST_PEM);
  int file = open(path, O_RDONLY);
  ssize_t length = text ? read(file, text, MOST_PEM) : -1;
  need(length > 0 && close(file) == 0, "read the key's file");
  BIO *source = BIO_new_mem_buf(text, length);
  EVP_PKEY *key = PEM_read_bio_PrivateKey(source, NULL, NULL, NULL);
  BIO_free(source);
  OPENSSL_clear_free(text, length);
  return key;
}

/* One prime gives the whole key away. OpenSSL keeps it with its low byte first. */
static int has_leaked(const EVP_PKEY *key) {
  unsigned char bytes[1024];
  BIGNUM *prime = NULL;
  need(key && EVP_PKEY_get_bn_param(key, OSSL_PKEY_PARAM_RSA_FACTOR1, &prime), "find an RSA key");
  need(BN_bn2lebinpad(prime, bytes, sizeof bytes) > 0, "use so long a key");
  return memmem(reply, REQUESTS * CLAIMED_LENGTH, bytes, BN_num_bytes(prime)) != NULL;
}

int main(int argc, char **argv) {
  int domains = argc == 3 && strcmp(argv[2], "domains") == 0;
  if (argc != 3 || (!domains && strcmp(argv[2], "plain") != 0))
    return fprintf(stderr, "usage: %s KEY.pem plain|domains\n", argv[0]), 2;
  reply = mmap(NULL, REQUESTS * CLAIMED_LENGTH, PROT_READ | PROT_WRITE,
               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  need(reply != MAP_FAILED, "map the reply");
  signal(SIGSEGV, on_fault);
  requests[0] = requests[1] = strdup("ping");

  EVP_PKEY *key;
  pthread_t thread;
  if (domains) {
    need(smv_main_init(true) == 0, "have views");
    int inbox = memdom_create(), keys = memdom_create(), workers = smv_create();
    need(memdom_priv_grant(inbox, workers, MEMDOM_READ) > 0, "open the inbox");
    /* One request stays in the ordinary heap, and the other lies right before the key. */
    need((requests[1] = memdom_alloc(inbox, 5)) != NULL, "allocate a request");

    need(memdom_set_default(keys) == 0, "allocate in the keys' domain");
    key = load_key(argv[1]);
    memdom_set_default(0);
    need(smvthread_create(workers, &thread, worker, NULL) == 0, "start the worker");
  } else {
    key = load_key(argv[1]);
    need(pthread_create(&thread, NULL, worker, NULL) == 0, "start the worker");
  }
  pthread_join(thread, NULL);
  puts(has_leaked(key) ? "the key leaked" : "the key is safe");
}

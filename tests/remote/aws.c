/*
 * What the helper would send to Amazon, worked out with no request.
 *
 *   aws sign URL SECONDS    the header lines, with the keys and the region of the environment
 *   aws where BUCKET        the bucket's URL, and where keys would be asked for
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "source/remote/fetch/s3_login.h"

int main(int argc, char **argv)
{
    static struct s3_login login;
    const struct s3_profile *profile = &login.profile;
    struct buf text = {0};
    struct error error;

    if (argc < 3)
        return 2;
    int result = s3_login_prepare(&login, &error);
    if (result == 0 && argc == 4 && strcmp(argv[1], "sign") == 0) {
        time_t time = (time_t)strtoll(argv[3], NULL, 10);

        s3_sign(&text, &(struct s3_request){argv[2], profile->region, time, false}, &login.keys);
    } else if (result == 0) {
        result = s3_profile_bucket_url(profile, argv[2], profile->region, &text, &error);
        if (profile->issuer.length > 0)
            buf_printf(&text, " %s", profile->issuer.data);
    }
    fprintf(result < 0 ? stderr : stdout, "%s\n", result < 0 ? error.text : buf_text(&text));
    buf_free(&text);
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
